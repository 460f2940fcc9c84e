"""Changes to the top-level tariffs of a draft."""

from collections.abc import Sequence
from copy import deepcopy
from datetime import date
from itertools import zip_longest
from typing import NamedTuple

from loadlens.setup.config_draft import ConfigDraft
from loadlens.setup.site_changes import set_or_delete
from loadlens.setup.toml_editing import Tables


class TariffFields(NamedTuple):
    """The keys of a tariff that the page sets. None or "" deletes a key."""

    start: date | None
    price: float | None
    export_price: float | None
    standing_charge_per_day: float | None
    demand_price_per_kw: float | None
    dynamic_topic: str
    periods: Sequence[tuple[str, str, float | None]]  # from, to and price


def set_tariff(draft: ConfigDraft, currency: str, fields: TariffFields) -> None:
    """Change the latest tariff. With another `fields.start`, add a changed copy of it instead.

    Keys that the page does not show, such as the `days` of a period, are kept.
    """
    tariffs = draft.tables.setdefault("tariff", [])
    by_start = {
        tariff.start: keys for tariff, keys in zip(draft.config.tariff, tariffs, strict=True)
    }
    keys = deepcopy(by_start[max(by_start)]) if by_start else {}
    for name in ("start", "price", "export_price", "standing_charge_per_day"):
        set_or_delete(keys, name, getattr(fields, name))
    _set_periods(keys, fields.periods)
    if "file" not in (feed := keys.get("dynamic", {})):
        topic = fields.dynamic_topic
        set_or_delete(keys, "dynamic", topic and feed | {"topic": topic})
    first_charge, *other_charges = keys.get("demand_charges") or [{}]
    if fields.demand_price_per_kw is not None:
        other_charges.insert(0, first_charge | {"price_per_kw": fields.demand_price_per_kw})
    set_or_delete(keys, "demand_charges", other_charges)
    if (replaced := by_start.get(fields.start or date.min)) is None:
        tariffs.append(keys)
    else:
        tariffs[tariffs.index(replaced)] = keys
    set_or_delete(draft.tables, "currency", currency)


def _set_periods(keys: Tables, rows: Sequence[tuple[str, str, float | None]]) -> None:
    periods = []
    for previous, row in zip_longest(keys.get("periods", []), rows):
        if row is None:
            periods.append(previous)
        elif row[2] is not None:
            start, end, price = row
            period = (previous or {}) | {"from": start or "00:00", "to": end or "00:00"}
            periods.append(period | {"price": price})
    set_or_delete(keys, "periods", periods)
