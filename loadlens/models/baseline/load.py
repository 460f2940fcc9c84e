"""A meter's hourly energy with the outdoor temperature, and its extraction from records."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from loadlens.arrays import Bools, Floats, Ints
from loadlens.models.buildings import TEXT, Records
from loadlens.models.readings import HOUR_S, QUARTER_S
from loadlens.models.units import KW_PER_UNIT, TO_CELSIUS, TO_KILO

MAIN_METER_NAME = re.compile(r"main|total|whole|building|grid|import|site", re.IGNORECASE)
ELECTRICITY_NAME = re.compile(r"elec|^(usage|power|energy|load|demand|consumption|kw)", re.I)
GENERATION_NAME = re.compile(r"solar|(\b|_)pv(\b|_)|export|generat|produc|batter", re.IGNORECASE)
OUTDOOR_NAME = re.compile(
    r"outdoor|outside|ambient|weather|exterior|external|dry.?bulb|(\b|_)(t?out|oat?|ext)(\b|_)",
    re.IGNORECASE,
)
INDOOR_NAME = re.compile(
    r"indoor|inside|interior|internal|zone|room|space|floor|office|hall|suppl|return|mixed|exhaust"
    r"|discharge|coil|duct|tank|boiler|chiller|fridge|freezer|server|rack|cpu|device|\d",
    re.IGNORECASE,
)
TEMPERATURE_NAME = re.compile(r"temp|celsius|fahrenheit|bulb|(\b|_)(t|tout|oat)(\b|_)", re.I)
NOT_AIR_TEMPERATURE_NAME = re.compile(
    r"dew|wet|set.?p|water|damper|valve|fan|flow|light|humid|wind|rain|press|(\b|_)rh(\b|_)",
    re.IGNORECASE,
)
MAX_OUTDOOR_C = 60.0
MIN_OUTDOOR_C = -70.0
MAX_MEDIAN_OUTDOOR_C = 42.0  # a higher median without a declared unit is in °F


@dataclass(frozen=True)
class HourlyLoad:
    """One meter's hours in ascending order. Hours may be absent, and missing values are NaN."""

    start_s: Ints  # Unix time
    offset_s: Ints  # local clock time is start_s + offset_s
    kwh: Floats
    temperature_c: Floats | None = None  # outdoors

    def __len__(self) -> int:
        return len(self.start_s)

    @property
    def local_s(self) -> Ints:
        """The local clock time at which each hour starts, in seconds since 1970."""
        return self.start_s + self.offset_s

    def select_rows(self, rows: slice | Ints | Bools) -> Self:
        """Return the hours at `rows`: a slice, an index array or a mask."""
        temperature_c = None if self.temperature_c is None else self.temperature_c[rows]
        return type(self)(self.start_s[rows], self.offset_s[rows], self.kwh[rows], temperature_c)

    def add_missing_hours(self, times_s: Ints, offsets_s: Ints) -> Self:
        """Return a copy that also has the hours of `times_s`, whose UTC offsets are `offsets_s`."""
        added_s = times_s - (times_s + offsets_s) % HOUR_S
        start_s, rows = np.unique(np.append(self.start_s, added_s), return_index=True)
        padding = np.full(len(added_s), np.nan)
        return type(self)(
            start_s,
            np.append(self.offset_s, offsets_s)[rows],
            np.append(self.kwh, padding)[rows],
            None if self.temperature_c is None else np.append(self.temperature_c, padding)[rows],
        )


def get_variable_units(records: Records) -> dict[str, str]:
    """Return the unit of every variable in `records`: TEXT for states, and "" if it has none."""
    return {
        name: TEXT if column.dtype == object else records.units.get(name, "")
        for name, column in records.columns.items()
    }


def find_load_variables(units: Mapping[str, str]) -> list[str]:
    """Return the variables that have an energy or power unit in `units`, the main meter first."""
    return sorted(
        (name for name, unit in units.items() if unit in TO_KILO),
        key=lambda name: (
            bool(GENERATION_NAME.search(name)),
            not MAIN_METER_NAME.search(name),
            not ELECTRICITY_NAME.search(name),
        ),
    )


def find_temperature_variable(units: Mapping[str, str]) -> str | None:
    """Return the outdoor temperature among `units`, which maps every variable to a unit or ""."""
    names = [
        name
        for name, unit in units.items()
        if unit != TEXT and unit not in TO_KILO and not NOT_AIR_TEMPERATURE_NAME.search(name)
    ]
    outdoor_names = [
        name
        for name in names
        if OUTDOOR_NAME.search(name)
        and (
            units[name] in TO_CELSIUS
            or TEMPERATURE_NAME.search(name)
            or (not units[name] and OUTDOOR_NAME.fullmatch(name))
        )
    ]
    if outdoor_names:
        return outdoor_names[0]
    unlocated_names = [
        name for name in names if TEMPERATURE_NAME.search(name) and not INDOOR_NAME.search(name)
    ]
    return unlocated_names[0] if len(unlocated_names) == 1 else None


def build_hourly_load(
    records: Records, variable: str, temperature_variable: str | None = None
) -> HourlyLoad:
    """Sum the meter `variable` of timestamped `records` by local hour.

    An hour with a missing or estimated record is NaN. A `variable` without a unit is in kWh. The
    default `temperature_variable` is that of `find_temperature_variable`.
    """
    assert records.start_s is not None and records.offset_s is not None
    period_s = records.period_s or QUARTER_S
    record_hour_s = records.start_s - (records.start_s + records.offset_s) % HOUR_S
    start_s, first_rows, hour_indices = np.unique(
        record_hour_s, return_index=True, return_inverse=True
    )

    def compute_hourly_means(values: Floats, min_count: float) -> Floats:
        is_known = np.isfinite(values)
        counts = np.bincount(hour_indices[is_known], minlength=len(start_s))
        sums = np.bincount(hour_indices[is_known], values[is_known], len(start_s))
        return np.where(counts >= min_count, sums / np.maximum(counts, 1), np.nan)

    unit = records.units.get(variable) or "kWh"
    kw_per_unit = TO_KILO.get(unit, 1.0) * (1 if unit in KW_PER_UNIT else HOUR_S / period_s)
    kw = np.asarray(records.columns[variable], np.float64) * kw_per_unit
    if variable in records.estimated:
        kw[records.estimated[variable]] = np.nan
    units, temperature_c = get_variable_units(records), None
    if name := temperature_variable or find_temperature_variable(units):
        values = np.asarray(records.columns[name], np.float64)
        celsius = convert_to_celsius(values, infer_temperature_unit(values, name, units[name]))
        temperature_c = compute_hourly_means(celsius, 1)
    kwh = compute_hourly_means(kw, max(HOUR_S // period_s, 1))
    return HourlyLoad(start_s, records.offset_s[first_rows], kwh, temperature_c)


def infer_temperature_unit(values: Floats, name: str, unit: str) -> str:
    """Return a key of `TO_CELSIUS` for the outdoor temperature `name`, whose `unit` may be ""."""
    if unit in TO_CELSIUS:
        return unit
    if re.search(r"fahr|(\b|_|deg)f$", f"{name} {unit}".strip(), re.IGNORECASE):
        return "F"
    known = values[np.isfinite(values)]
    median = np.median(known) if len(known) else 0
    return "K" if median > 200 else "F" if median > MAX_MEDIAN_OUTDOOR_C else "C"


def convert_to_celsius(values: Floats, unit: str) -> Floats:
    """Convert `values` from `unit` to °C, with NaN for impossible outdoor values such as -999."""
    scale, offset = TO_CELSIUS[unit]
    celsius = scale * values + offset
    return np.where((celsius >= MIN_OUTDOOR_C) & (celsius <= MAX_OUTDOOR_C), celsius, np.nan)
