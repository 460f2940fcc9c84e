"""A home's series as hourly channels: mains, solar, export, battery and its submeters."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from loadlens.arrays import Floats, Ints
from loadlens.files import quantities
from loadlens.files.quantities import Quantity
from loadlens.files.role_names import LOAD_ROLES, is_tidy
from loadlens.files.roles import MAINS_POWER_ROLE, assign_roles
from loadlens.files.series import Series
from loadlens.files.table import Table
from loadlens.files.windows import StreamColumn, meter_in_windows
from loadlens.metering.aggregation import BucketTiming
from loadlens.metering.batch import BucketArrays, merge_by_coverage
from loadlens.metering.minute_arrays import ChannelMinutes, build_flat_minutes
from loadlens.models.calendar import get_hour_phase_s
from loadlens.models.channels import BATTERY, EXPORT, MAINS, SOLAR, TEMPERATURE
from loadlens.models.readings import DAY_S, HOUR_S, Stream
from loadlens.models.units import TO_CELSIUS

Channels = dict[str, BucketArrays]


class HomeChannels(NamedTuple):
    """The hourly buckets of one home, by channel name."""

    home: str
    channels: Channels
    mains_is_gross: bool  # mains is the gross load instead of grid import
    reference_series: Series  # provides the UTC offsets and the diagnostics


def build_home_channels(home: str, all_series: list[Series], phase_s: int | None) -> HomeChannels:
    """Assign `all_series` to the channels of `home`, and aggregate them to hourly buckets.

    `phase_s` is the offset of hour boundaries from UTC hours. If it is None, it is inferred from
    the timestamps of hourly rows, or else from the time zone.
    """
    by_table: dict[Table, list[Series]] = {}
    for series in all_series:
        by_table.setdefault(series.table, []).append(series)
    pairs_by_table = []
    for table, group in by_table.items():
        roles = assign_roles(table, group)
        pairs_by_table.append(
            [(series, roles[series.variable]) for series in group if series.variable in roles]
        )
    pairs = [pair for table_pairs in pairs_by_table for pair in table_pairs]
    reference_series = next((series for series, role in pairs if role in LOAD_ROLES), all_series[0])
    timing = BucketTiming(
        HOUR_S, _infer_hour_phase_s(reference_series) if phase_s is None else phase_s
    )
    channels: Channels = {}
    for table_pairs in pairs_by_table:
        for role, buckets in _aggregate_table_channels(table_pairs, timing).items():
            channels[role] = (
                merge_by_coverage(channels[role], buckets) if role in channels else buckets
            )
    mains_is_gross = "import" not in channels and EXPORT not in channels
    if (imported := channels.pop("import", None)) is not None:
        channels[MAINS] = merge_by_coverage(imported, channels.get(MAINS, imported))
    return HomeChannels(home, channels, mains_is_gross, reference_series)


def _infer_hour_phase_s(series: Series) -> int:
    zone, first_s = series.table.options.timezone, series.time_s[0]
    if series.step_s == HOUR_S and not first_s % 900:
        return int(first_s % HOUR_S)
    return get_hour_phase_s(zone) if zone else int(-series.offset_s[0] % HOUR_S // 900 * 900)


def _aggregate_table_channels(pairs: list[tuple[Series, str]], timing: BucketTiming) -> Channels:
    """Aggregate one table's (series, role) `pairs`. Series with the same role are summed."""
    components: dict[str, list[StreamColumn]] = {}
    mains_quantity: Quantity | None = None
    has_export = any(role == EXPORT for _, role in pairs)
    for series, role in sorted(pairs, key=_rank_for_inference):
        if role == TEMPERATURE:
            components[role] = [_convert_temperature_rows(series)]
            continue
        quantity = _resolve_quantity(series, role, mains_quantity)
        if role == MAINS_POWER_ROLE:
            mains = next(
                phases[0].stream for name, phases in components.items() if name in LOAD_ROLES
            )
            if mains.kind == "register":
                stream = Stream(mains.channel, "power", mains.phase)
                components[role] = [StreamColumn(series, stream, quantity.scale_to_kilo)]
            continue
        mains_quantity = mains_quantity or (quantity if role in LOAD_ROLES else None)
        scale = quantity.scale_to_kilo
        # Some meters write generation and export with a minus sign.
        if role in (SOLAR, EXPORT) and np.nansum(np.sign(series.numbers)) < 0:
            scale = -scale
        is_bidirectional = (
            role in LOAD_ROLES
            and not has_export
            and (quantity.kind == "register" or (series.numbers < 0).any())
        )
        phases = components.setdefault(role, [])
        stream = Stream(role, quantity.kind, str(len(phases)), signed=role == BATTERY)
        phases.append(StreamColumn(series, stream, scale))
        if is_bidirectional:
            primary_stream = replace(phases[0].stream, negative_channel=EXPORT)
            phases[0] = phases[0]._replace(stream=primary_stream)
    if not pairs:
        return {}
    first_series = pairs[0][0]
    channels = meter_in_windows(list(components.values()), timing, with_minutes=True)
    if EXPORT in channels and not has_export:
        if channels[EXPORT].value.any():
            first_series.table.diagnostics.warn_once("negative", "negative mains values are export")
        else:
            del channels[EXPORT]
    return channels


def _rank_for_inference(pair: tuple[Series, str]) -> tuple[bool, int]:
    """Return a sort key that puts mains first, ordered by descending count of value changes.

    The other series inherit the kind of the first, which must not be a constant tariff register.
    """
    series, role = pair
    if role not in LOAD_ROLES:
        return True, 0
    earlier, later = series.numbers[:-1], series.numbers[1:]
    return False, -int(np.count_nonzero((later > earlier) | (later < earlier)))


def _resolve_quantity(series: Series, role: str, mains_quantity: Quantity | None) -> Quantity:
    table, options, step_s = series.table, series.table.options, series.step_s
    is_tidy_table = is_tidy(table)
    is_unspecified = not (series.variable.unit or options.unit) and options.kind in (
        None,
        "interval",
    )
    if is_tidy_table and is_unspecified and (step_s or HOUR_S) >= 300 and not mains_quantity:
        quantity = quantities.get_tidy_quantity(series)
    else:
        quantity = quantities.infer_home_quantity(
            series, is_mains=role in LOAD_ROLES, mains_quantity=mains_quantity
        )
    if step_s is None and not is_tidy_table and quantity.kind != "register":
        raise table.grid.make_error(
            f"{series.quoted_header} has one row, of unknown length. Give --step"
        )
    gaps_s = np.diff(series.time_s) if step_s and step_s > 1.1 * HOUR_S else None
    if (
        gaps_s is not None
        and not (
            table.is_home_assistant or (quantity.kind == "power" and series.is_sparse_change_log)
        )
        and (not is_tidy_table or role in LOAD_ROLES)
    ):
        is_daily = len(gaps_s) >= 6 and gaps_s.min() >= DAY_S - HOUR_S
        if is_daily or not is_tidy_table:
            raise table.grid.make_error(
                f"{series.quoted_header} has a row every {(step_s or 0) / HOUR_S:g} hours. "
                "Export it with a row every hour or finer, or if rows are only missing, give --step"
            )
    return quantity


def _convert_temperature_rows(series: Series) -> StreamColumn:
    unit = series.variable.unit or series.variable.header.rpartition("_")[2]
    scale, offset = TO_CELSIUS.get(unit.lower().lstrip("°ºdeg ").upper(), TO_CELSIUS["C"])
    celsius = replace(series, values=series.numbers * scale + offset)
    return StreamColumn(celsius, Stream(TEMPERATURE, "gauge"))


def align_to_hours(start_s: Ints, buckets: BucketArrays, values: Floats) -> Floats:
    """Reindex `values` from `buckets.start_s` to its superset `start_s`, filling with NaN."""
    if len(start_s) == len(values):
        return values
    aligned = np.full(len(start_s), np.nan)
    aligned[np.searchsorted(start_s, buckets.start_s)] = values
    return aligned


def align_minutes(start_s: Ints, buckets: BucketArrays) -> ChannelMinutes:
    """Reindex the minutes of `buckets` to the superset `start_s` of their hours."""
    minutes = buckets.get_minutes()
    if len(start_s) == len(buckets.start_s):
        return minutes
    aligned = build_flat_minutes(np.full(len(start_s), np.nan))
    rows = np.searchsorted(start_s, buckets.start_s)
    aligned.kw[rows], aligned.resolution_s[rows] = minutes
    return aligned
