"""The hourly series of a home's week that become statistics in Home Assistant."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple
from zlib import crc32

import numpy as np

from loadlens.arrays import Bools, Floats
from loadlens.metering.gross_load import FULL_COVERAGE
from loadlens.models.calendar import Week
from loadlens.models.categories import get_category_title
from loadlens.models.channels import BATTERY, EXPORT, MAINS, SOLAR
from loadlens.store import appliances
from loadlens.store.database import Db
from loadlens.store.home_costs import read_week_costs
from loadlens.store.home_statistics import MeteredWeek, read_metered_week
from loadlens.store.sites import Site

type Quantity = Literal["energy", "cost"]

STATISTIC_SOURCE = "loadlens"
MAX_SLUG_LENGTH = 100  # a statistic id has two slugs, and at most 255 characters
# The channel, the sign of its values, and the name and title of the series.
FLOWS = (
    (MAINS, 1, MAINS, "Grid import"),
    (EXPORT, 1, EXPORT, "Grid export"),
    (SOLAR, 1, SOLAR, "Solar"),
    (BATTERY, -1, "battery_discharge", "Battery discharge"),
    (BATTERY, 1, "battery_charge", "Battery charge"),
)


class HourlySeries(NamedTuple):
    """The energy in kWh, or the cost, of one flow or appliance. Arrays have a value per hour."""

    name: str
    title: str
    quantity: Quantity
    values: Floats  # NaN without a value, such as a cost before the first tariff
    is_stored: Bools  # whether the store has a result for the hour
    is_measured: Bools  # whether the meter covered the whole hour without interpolation


def get_statistic_id(site_id: str, name: str, quantity: Quantity) -> str:
    """Return the id of the statistic for `quantity` of the flow or appliance `name`."""
    return f"{STATISTIC_SOURCE}:{_slugify_id_part(site_id)}_{_slugify_id_part(name)}_{quantity}"


def read_week_series(db: Db, site: Site, week: Week) -> Iterator[HourlySeries]:
    """Yield the series of the home `site` in `week`. Final estimates replace live ones."""
    metered_week = read_metered_week(db, site, week)
    costs = read_week_costs(db, metered_week)
    for channel, sign, name, title in FLOWS:
        if channel in metered_week.channels:
            kwh = np.maximum(sign * metered_week.channels[channel]["value"], 0)
            is_measured = _find_measured_hours(metered_week, channel)
            energy = HourlySeries(name, title, "energy", kwh, ~np.isnan(kwh), is_measured)
            yield energy
            if channel in (MAINS, EXPORT):
                cost = costs.import_cost if channel == MAINS else costs.export_credit
                cost = np.where(kwh == 0, 0 * costs.slot_prices[0][:, 0], cost)  # if retracted
                yield energy._replace(quantity="cost", values=cost)
    kwh_by_category, is_estimated = _read_latest_estimates(db, site, week)
    is_measured = _find_measured_hours(metered_week, MAINS)
    appliance_costs = costs.compute_appliance_costs(kwh_by_category)
    for category, kwh in kwh_by_category.items():
        title = get_category_title(category)
        yield HourlySeries(category, title, "energy", kwh, is_estimated, is_measured)
        yield HourlySeries(
            category, title, "cost", appliance_costs[category], is_estimated, is_measured
        )


def _read_latest_estimates(db: Db, site: Site, week: Week) -> tuple[dict[str, Floats], Bools]:
    """Return the hourly kWh by category, and a mask of the hours that have any estimate."""
    kwh_by_category: dict[str, Floats] = {}
    is_estimated = np.zeros(week.hour_count, np.bool_)
    for live in (False, True):
        if estimates := appliances.read_estimates(db, site.key, week.start_s, live=live):
            has_estimate = ~np.isnan(estimates.kwh).all(axis=1)
            indices = np.flatnonzero(has_estimate & ~is_estimated[: len(has_estimate)])
            for category, column in zip(estimates.categories, estimates.kwh.T, strict=True):
                kwh = kwh_by_category.setdefault(category, np.full(week.hour_count, np.nan))
                kwh[indices] = np.maximum(column[indices], 0)
            is_estimated[indices] = True
    return kwh_by_category, is_estimated


def _find_measured_hours(metered_week: MeteredWeek, channel: str) -> Bools:
    if (hours := metered_week.channels.get(channel)) is None:
        return np.zeros(metered_week.week.hour_count, np.bool_)
    is_measured: Bools = (hours["coverage"] >= FULL_COVERAGE) & ~hours["estimated"]
    return is_measured


def _slugify_id_part(name: str) -> str:
    """Reduce `name` to words joined by single underscores, with a checksum if that alters it."""
    words = re.findall(r"[a-z0-9]+", name.lower()[:MAX_SLUG_LENGTH])
    return name if "_".join(words) == name else "_".join([*words, f"{crc32(name.encode()):08x}"])
