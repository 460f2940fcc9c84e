"""The savings of a building's files, and the table that `loadlens savings` writes."""

from collections.abc import Sequence
from datetime import UTC, date, datetime, time
from typing import NamedTuple

import numpy as np
import polars as pl

from loadlens.arrays import Bools
from loadlens.errors import InputError
from loadlens.files.building_load import read_building_load
from loadlens.files.grid import Source
from loadlens.files.options import ReadOptions
from loadlens.models.baseline.load import HourlyLoad
from loadlens.models.baseline.model import InsufficientDataError
from loadlens.models.baseline.savings import Savings, estimate_savings
from loadlens.models.calendar import format_local_time
from loadlens.models.prices import SitePrices
from loadlens.models.tariffs import Pricing
from loadlens.models.work_calendar import EMPTY_CALENDAR, WorkCalendar
from loadlens.pipeline.estimate_writer import format_local_timestamps
lazy from loadlens.pipeline.price_feeds import load_file_prices


class FileSavings(NamedTuple):
    """`savings`, and the names of the variables that they were computed from."""

    savings: Savings
    meter: str
    temperature: str | None


def estimate_file_savings(
    sources: Sequence[Source],
    options: ReadOptions,
    baseline_until: date | None,
    calendar: WorkCalendar = EMPTY_CALENDAR,
    pricing: Pricing | None = None,
    *,
    reporting_from: date | None = None,
    meter: str | None = None,
    temperature: str | None = None,
) -> FileSavings:
    """Fit the hours of `sources` before `baseline_until`, and compare those from `reporting_from`.

    Both are dates or datetimes, in local time if naive. None fits all hours, and reports from
    `baseline_until`. `meter` and `temperature` name variables, and are inferred by default.
    """
    load, meter, temperature = read_building_load(sources, options, meter, temperature)
    is_baseline = _select_hours_before(load, baseline_until)
    is_reported = ~_select_hours_before(load, reporting_from or baseline_until)
    if (is_baseline & is_reported).any():
        raise InputError("--reporting-from is before --baseline-until; give a later time")
    prices = load_building_prices(pricing, options) if pricing and pricing.tariffs else None
    try:
        savings = estimate_savings(load, is_baseline, is_reported, calendar, prices)
    except InsufficientDataError as error:
        first_text = format_local_time(int(load.local_s[0]), UTC)
        remedy = "Give a later --baseline-until" if baseline_until else "Give a longer period"
        raise InputError(f"{sources[0]}: {error}. {remedy}; the rows start {first_text}") from None
    return FileSavings(savings, meter, temperature)


def load_building_prices(pricing: Pricing, options: ReadOptions) -> SitePrices:
    """Return `pricing` for files that are read with `options`, with its price files loaded."""
    if pricing.feeds and not options.timezone:
        raise InputError("dynamic prices need the building's time zone; give --timezone")
    return load_file_prices(pricing, options.timezone or UTC)


def build_savings_table(savings: Savings) -> pl.DataFrame:
    """Return `timestamp` (local, as text), `actual_kwh` and the prediction of every hour."""
    load = savings.load
    timestamps = format_local_timestamps(load.start_s, load.offset_s)
    columns = {"timestamp": timestamps, "actual_kwh": load.kwh, **savings.prediction._asdict()}
    return pl.DataFrame(columns, nan_to_null=True)


def _select_hours_before(load: HourlyLoad, bound: date | None) -> Bools:
    if bound is None:
        return np.ones(len(load), np.bool_)
    bound = bound if isinstance(bound, datetime) else datetime.combine(bound, time())
    if bound.tzinfo:
        return load.start_s < bound.timestamp()
    return load.local_s < bound.replace(tzinfo=UTC).timestamp()
