"""Homes' histories from files."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from loadlens.errors import InputError
from loadlens.files.channels import HomeChannels, align_minutes, align_to_hours, build_home_channels
from loadlens.files.home_rows import iter_series_by_home
from loadlens.files.options import DEFAULT_OPTIONS, ReadOptions
from loadlens.files.role_names import is_load_variable, is_tidy
from loadlens.files.sources import Sources, list_sources
from loadlens.files.table import Table
from loadlens.metering.gross_load import HourlyChannel, compute_gross_load, detect_generation
from loadlens.metering.gross_minutes import build_home_minutes, compute_gross_minutes
from loadlens.metering.minute_arrays import build_flat_minutes
from loadlens.models.channels import (
    BUILT_IN_CHANNELS,
    EXPORT,
    LOCAL_FLOWS,
    MAINS,
    SOLAR,
    TEMPERATURE,
)
from loadlens.models.homes import MIN_SUBMETER_COVERAGE, HomeHours


def read_homes(
    paths: Sources, options: ReadOptions = DEFAULT_OPTIONS, home: str | None = None
) -> Iterator[HomeHours]:
    """Yield each home in `paths` once, in order of first appearance.

    A file without a home column belongs to `home`, or to a home named after the file if it is None.
    """
    return map(_build_home_hours, read_channels(paths, options, home))


def read_channels(
    paths: Sources, options: ReadOptions, home: str | None, phase_s: int | None = None
) -> Iterator[HomeChannels]:
    """Yield the homes of `read_homes` as hourly buckets per channel, with coverage and flags.

    `phase_s` is the offset of hour boundaries from UTC hours, or None to infer it from the files.
    """
    has_homes, paths = False, list_sources(paths)
    for home_data in _iter_home_channels(
        (Table(path, options, for_homes=True) for path in paths), home, phase_s
    ):
        has_homes = True
        yield home_data
    if not has_homes:
        path_list = ", ".join(map(str, paths[:5]))
        raise InputError(f"{path_list}: no readings of energy or power. Name them with --column.")


def iter_home_hours(tables: Iterable[Table], home: str | None = None) -> Iterator[HomeHours]:
    """Yield the homes of `read_homes` from `tables` that are already open."""
    return map(_build_home_hours, _iter_home_channels(tables, home, None))


def _iter_home_channels(
    tables: Iterable[Table], home: str | None, phase_s: int | None
) -> Iterator[HomeChannels]:
    for name, series in iter_series_by_home(tables, home):
        home_data = build_home_channels(name, series, phase_s) if series else None
        if home_data and any(len(buckets.start_s) for buckets in home_data.channels.values()):
            yield home_data


def is_home_file(path: Path, options: ReadOptions = DEFAULT_OPTIONS) -> bool:
    """Return `is_home_table` for the file at `path`."""
    return is_home_table(Table(list_sources(path)[0], options, for_homes=True))


def is_home_table(table: Table) -> bool:
    """Return whether the sampled rows of `table` have a mains or appliance variable."""
    if table.has_labels:
        table.encode_labels(table.sample)
    variables = (
        table.get_variable(column, label)
        for label in table.labels
        for column in table.value_columns
    )
    return is_tidy(table) or any(map(is_load_variable, filter(None, variables)))


def _build_home_hours(home_data: HomeChannels) -> HomeHours:
    channels = home_data.channels
    starts_s = [buckets.start_s for buckets in channels.values()]
    start_s = max(starts_s, key=len)
    if not all(np.array_equal(start_s, channel_start_s) for channel_start_s in starts_s):
        start_s = np.unique(np.concatenate(starts_s))
    aligned = {
        name: HourlyChannel(
            align_to_hours(start_s, buckets, buckets.value),
            align_to_hours(start_s, buckets, buckets.coverage),
            align_to_hours(start_s, buckets, buckets.estimated.astype(float)) > 0,
        )
        for name, buckets in channels.items()
        if not (home_data.mains_is_gross and name in LOCAL_FLOWS)
    }
    if MAINS not in aligned:
        aligned[MAINS] = HourlyChannel(np.full(len(start_s), np.nan), np.zeros(len(start_s)))
    load = compute_gross_load(start_s, aligned)
    if load.is_unsplit.any():
        home_data.reference_series.table.diagnostics.warn_once(
            "gross",
            f"{load.is_unsplit.sum()} hours lack a reading of generation, export or the battery. "
            f"Their load of {load.kwh[load.is_unsplit].sum():.1f} kWh includes "
            f"{load.estimated_kwh.sum():.1f} kWh of estimated self-consumption, and counts as "
            "'other' except for submeters",
        )
    submeters_kwh = {
        name: np.where(coverage >= MIN_SUBMETER_COVERAGE, kwh, np.nan)
        for name, (kwh, coverage, _) in aligned.items()
        if name not in BUILT_IN_CHANNELS
    }
    measured_kwh = {name: kwh for name, kwh in submeters_kwh.items() if not np.isnan(kwh).all()}
    minutes = None
    if any(buckets.minutes for buckets in channels.values()):
        by_channel = {
            name: align_minutes(start_s, channels[name])
            if name in channels
            else build_flat_minutes(kwh)
            for name, (kwh, _, _) in aligned.items()
            if name != TEMPERATURE
        }
        load_minutes = compute_gross_minutes(start_s, by_channel, load.kwh)
        minutes = build_home_minutes(load_minutes, load.measured_kwh, by_channel, measured_kwh)
    return HomeHours(
        home=home_data.home,
        start_s=start_s,
        offset_s=home_data.reference_series.get_offsets_s(start_s),
        mains_kwh=load.measured_kwh,
        measured_kwh=measured_kwh,
        unsplit_kwh=load.unsplit_kwh,
        minutes=minutes,
        temperature_c=aligned[TEMPERATURE].kwh if TEMPERATURE in aligned else None,
        has_generation=detect_generation(
            channels[name].value for name in (SOLAR, EXPORT) if name in channels
        ),
    )
