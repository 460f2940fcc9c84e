"""Import of files into the store: site matching, and conversion to buckets and records."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, repeat
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np

from loadlens.config.buildings import BuildingConfig
from loadlens.config.homes import HomeConfig
from loadlens.config.settings import Config
from loadlens.config.sites import validate_name
from loadlens.errors import InputError
from loadlens.files.buildings import read_records
from loadlens.files.channels import HomeChannels, align_minutes, align_to_hours
from loadlens.files.diagnostics import format_clock_time, quote_value, quote_values
from loadlens.files.header_patterns import HEADER_UNITS, normalize_header
from loadlens.files.homes import is_home_file, read_channels
from loadlens.files.options import ReadOptions
from loadlens.files.series import is_known
from loadlens.metering.batch import BucketArrays, convert_to_buckets
from loadlens.metering.minute_arrays import ChannelMinutes
from loadlens.models.buildings import TEXT, Column, Records
from loadlens.models.calendar import get_hour_phase_s, get_utc_offset_s
from loadlens.models.channels import LOCAL_FLOWS
from loadlens.models.homes import MINUTES_PER_HOUR
from loadlens.models.readings import HOUR_S, QUARTER_S, Bucket
from loadlens.models.units import TO_KILO
from loadlens.pipeline.history_importer import HistoryImporter

UNNAMED_HOME = "\0"  # placeholder name for files without a home column


def build_home_buckets(home_data: HomeChannels, has_solar_meter: bool) -> list[Bucket]:
    """Convert `home_data` to the store's hourly buckets, in which `mains` is grid import.

    The store adds generation to mains, so generation next to a gross mains is dropped. With
    `has_solar_meter`, import and export are instead derived from the net load.
    """
    channels = dict(home_data.channels)
    if home_data.mains_is_gross and "mains" in channels:
        flows = {name: channels.pop(name) for name in LOCAL_FLOWS if name in channels}
        if has_solar_meter and "solar" in flows:
            channels |= _split_net_load(channels["mains"], flows["solar"])
    return [
        bucket
        for channel, arrays in channels.items()
        for bucket in convert_to_buckets(channel, arrays)
    ]


def _split_net_load(load: BucketArrays, solar: BucketArrays) -> dict[str, BucketArrays]:
    """Return the channels mains, export and solar of a home with the gross `load`."""
    start_s = np.union1d(load.start_s, solar.start_s)
    has_load = np.isin(start_s, load.start_s)
    solar_kwh = align_to_hours(start_s, solar, solar.value)[has_load]
    net_kwh = np.round(load.value - np.nan_to_num(solar_kwh), 9)
    import_kwh, export_kwh = np.maximum(net_kwh, 0), np.maximum(-net_kwh, 0)
    import_minutes = export_minutes = None
    if load.minutes:  # netted by minute, as the grid meter does
        kw, resolution_s = load.minutes
        net_kw = kw - np.nan_to_num(align_minutes(start_s, solar).kw[has_load])
        import_minutes = ChannelMinutes(np.maximum(net_kw, 0), resolution_s)
        export_minutes = ChannelMinutes(np.maximum(-net_kw, 0), resolution_s)
        two_way_kwh = np.minimum(
            *(
                np.nansum(m.kw, axis=1, dtype=float) / MINUTES_PER_HOUR
                for m in (import_minutes, export_minutes)
            )
        ).round(6)
        import_kwh, export_kwh = import_kwh + two_way_kwh, export_kwh + two_way_kwh
    without_peak = load._replace(peak_kw=np.full(len(net_kwh), np.nan))
    return {
        "mains": without_peak._replace(value=import_kwh, minutes=import_minutes),
        "export": without_peak._replace(value=export_kwh, minutes=export_minutes),
        "solar": solar,
    }


def extract_record_values(
    records: Records,
) -> tuple[dict[int, dict[str, float | str]], dict[int, set[str]]]:
    """Return the non-missing values and the names of estimated variables, each by record start."""
    assert records.start_s is not None
    names = list(records.columns)
    rows = zip(*(column.tolist() for column in records.columns.values()), strict=True)
    values = dict(
        zip(records.start_s.tolist(), map(dict, map(zip, repeat(names), rows)), strict=True)
    )
    for name, column in records.columns.items():
        for start_s in records.start_s[~is_known(column)].tolist():
            del values[start_s][name]
    estimated_by_start: dict[int, set[str]] = {}
    for name, estimated in records.estimated.items():
        for start_s in records.start_s[estimated].tolist():
            estimated_by_start.setdefault(start_s, set()).add(name)
    return values, estimated_by_start


def import_files(
    history: HistoryImporter,
    config: Config,
    paths: Sequence[Path],
    options: ReadOptions,
    site: str | None,
) -> Iterator[str]:
    """Import `paths` through `history`, and yield a summary line for each site.

    `site` is the id of the target site, or None to infer it from the files and `config`.
    """
    if not config.entries:
        raise InputError("the config has no [[home]] or [[building]] to import into. Add one.")
    entry = config.find_entry(site) if site else None
    if site and entry is None:
        raise InputError(
            f"the config has no site {quote_value(site)}, only {_format_site_ids(config.entries)}."
        )
    if entry and not entry.is_fleet:
        for_homes = entry.kind == "home"
    else:
        for_homes = not config.building or (bool(config.home) and is_home_file(paths[0], options))
    if for_homes:
        yield from _import_homes(history, config, paths, options, site)
    else:
        yield _import_building(
            history, config, paths, options, site or get_sole_site_id(config.building)
        )


def _format_site_ids(entries: Sequence[HomeConfig | BuildingConfig]) -> str:
    return quote_values([entry.id for entry in entries])


def get_sole_site_id(entries: Sequence[HomeConfig | BuildingConfig]) -> str:
    if len(entries) > 1 or entries[0].is_fleet:
        raise InputError(
            f"the site is ambiguous. Give --site: the config has {_format_site_ids(entries)}."
        )
    return entries[0].id


def _import_homes(
    history: HistoryImporter,
    config: Config,
    paths: Sequence[Path],
    options: ReadOptions,
    site: str | None,
) -> Iterator[str]:
    """Import homes, reading the files once per time zone because naive times depend on it."""
    named_entry = config.find_entry(site, "home") if site else None
    zones = dict.fromkeys(
        config.get_timezone(entry) for entry in ([named_entry] if named_entry else config.home)
    )
    unknown_homes, imported_count = {}, 0
    for zone in zones:
        site_options = replace(options, timezone=options.timezone or zone)
        homes = read_channels(paths, site_options, UNNAMED_HOME, get_hour_phase_s(zone))
        first_two = list(islice(homes, 2))
        for home_data in chain(first_two, homes):
            site_id = _resolve_site_id(config, home_data, site, is_only_home=len(first_two) == 1)
            entry = config.find_entry(site_id, "home") if site_id else None
            if not (site_id and isinstance(entry, HomeConfig)):
                unknown_homes[home_data.home] = True
            elif config.get_timezone(entry) == zone:
                imported_count += 1
                yield _store_home(history, site_id, entry, home_data, zone)
    if not imported_count:
        expected = (
            quote_value(site)
            if site
            else f"one of the config's homes, {_format_site_ids(config.home)}"
        )
        raise InputError(
            f"none of {quote_values(list(unknown_homes))} is {expected}. Name one with --site."
        )
    if unknown_homes and not site:
        yield f"Left out, as the config has no such home: {quote_values(list(unknown_homes))}."


def _resolve_site_id(
    config: Config, home_data: HomeChannels, site: str | None, is_only_home: bool
) -> str | None:
    if home_data.home == UNNAMED_HOME or (
        is_only_home and (site or not config.find_entry(home_data.home, "home"))
    ):
        return site or get_sole_site_id(config.home)
    return home_data.home if site in (None, home_data.home) else None


def _store_home(
    history: HistoryImporter,
    site_id: str,
    entry: HomeConfig,
    home_data: HomeChannels,
    zone: ZoneInfo,
) -> str:
    for channel in home_data.channels:
        try:
            validate_name(channel)
        except ValueError as error:
            raise InputError(f"{quote_value(channel)}: {error}. Rename it with --column.") from None
    buckets = build_home_buckets(home_data, has_solar_meter=entry.solar is not None)
    hours_s = {bucket.start_s for bucket in buckets}
    channels = ", ".join(dict.fromkeys(bucket.channel for bucket in buckets))
    changed = history.add_hours(site_id, buckets)
    span = format_time_range(min(hours_s), max(hours_s) + HOUR_S, zone)
    description = f"{len(hours_s)} hours of {channels}"
    return f"{site_id}: {description}, {span}. {format_change_count(changed, 'week')}"


def _import_building(
    history: HistoryImporter,
    config: Config,
    paths: Sequence[Path],
    options: ReadOptions,
    site_id: str,
) -> str:
    entry = config.find_entry(site_id, "building")
    if not isinstance(entry, BuildingConfig):
        raise InputError(
            f"{quote_value(site_id)} is none of the buildings {_format_site_ids(config.building)}."
        )
    zone, units = config.get_timezone(entry), config.get_record_units(entry)
    # A column without a unit is ambiguous unless the meter and the store use the same unit.
    expected = {
        name: units[name] if units[name] == TEXT or meter.unit in (None, units[name]) else None
        for name, meter in entry.variables.items()
    }
    site_options = replace(options, timezone=options.timezone or zone)
    records = read_records(paths, site_options, QUARTER_S, expected)
    columns = {name: _convert_to_unit(records, name, units[name]) for name in records.columns}
    values, estimated_by_start = extract_record_values(replace(records, columns=columns))
    if not values:
        raise InputError(f"{paths[0]}: no quarter hour in it is complete. Export a longer period.")
    changed = history.add_records(site_id, values, estimated_by_start)
    span = format_time_range(min(values), max(values) + QUARTER_S, zone)
    description = f"{len(values)} quarter hours of {', '.join(columns)}"
    return f"{site_id}: {description}, {span}. {format_change_count(changed, 'record')}"


def _convert_to_unit(records: Records, name: str, target_unit: str) -> Column:
    """Return the column `name` of `records` in `target_unit`, the unit of the live records."""
    values, unit = records.columns[name], records.units.get(name)
    if target_unit == TEXT:
        return values
    if values.dtype == object:
        raise InputError(f"{quote_value(name)} is text in the file, but not a state in the config.")
    if unit in HEADER_UNITS and target_unit in HEADER_UNITS:
        hours: float = (QUARTER_S / HOUR_S) ** (target_unit.endswith("h") - unit.endswith("h"))
        return values.astype(np.float64) * (hours / TO_KILO[target_unit])
    if target_unit in HEADER_UNITS or (
        unit and target_unit and normalize_header(unit)[-1:] != normalize_header(target_unit)[-1:]
    ):
        example = quote_value(f"{name} ({target_unit})=HEADER")
        raise InputError(
            f"{quote_value(name)} is kept in {target_unit}, and the file names "
            f"{unit or 'no unit'}. Convert it, or name its unit as in --column {example}."
        )
    return values


def format_time_range(from_s: int, until_s: int, zone: ZoneInfo) -> str:
    return " to ".join(
        format_clock_time(time_s + get_utc_offset_s(time_s, zone)) for time_s in (from_s, until_s)
    )


def format_change_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count > 1)} changed." if count else "Nothing changed."
