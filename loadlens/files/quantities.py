"""Inference of a column's kind (power, interval energy or register) and unit."""

from typing import NamedTuple

import numpy as np

from loadlens.arrays import Floats
from loadlens.files import header_patterns
from loadlens.files.diagnostics import quote_value
from loadlens.files.header_patterns import HEADER_UNITS, normalize_header
from loadlens.files.role_names import has_device_columns, infer_role, is_tidy
from loadlens.files.series import Series
from loadlens.models.readings import HOUR_S, StreamKind
from loadlens.models.units import TO_KILO

# Plausible loads. Each range spans less than a factor of 1000, so at most one of W and kW fits.
MAINS_MEAN_RANGE_KW = (0.05, 20.0)
SUBMETER_PEAK_RANGE_KW = (0.03, 25.0)
MAX_MEDIAN_HOURLY_KWH = 100.0  # above this, a column without a unit is not in kWh


class Quantity(NamedTuple):
    """The kind and unit of a column of power or energy."""

    kind: StreamKind
    unit: str

    @property
    def scale_to_kilo(self) -> float:
        """The factor that converts values to kW or kWh."""
        return TO_KILO[self.unit]


def get_declared_quantity(series: Series) -> Quantity | None:
    """Return the quantity of `series`, or None unless a power or energy unit is declared."""
    unit = series.variable.unit
    name = normalize_header(series.variable.header)
    patterns = header_patterns.NOT_ENERGY, header_patterns.OUTDOOR_TEMPERATURE
    if unit is None and not any(pattern.search(name) for pattern in patterns):
        unit = series.table.options.unit
    return _infer_kind_from_unit(series, unit) if unit in HEADER_UNITS else None


def _infer_kind_from_unit(series: Series, unit: str, mains_is_register: bool = False) -> Quantity:
    kind, is_energy = series.table.options.kind, unit.endswith("h")
    if kind and not series.variable.unit and is_energy == (kind == "power"):
        units = "W or kW" if is_energy else "Wh, kWh or MWh"
        raise series.table.grid.make_error(f"--kind {kind} needs a --unit of {units}, not {unit}")
    if not is_energy:
        return Quantity("power", unit)
    if kind in ("interval", "register"):
        return Quantity(kind, unit)
    return Quantity("register" if is_register(series, mains_is_register) else "interval", unit)


def is_register(series: Series, is_expected: bool = False) -> bool:
    """Return whether `series` is cumulative, which means that nearly all changes are increases.

    `is_expected` relaxes the test. An ambiguous series raises InputError.
    """
    values = series.numbers[~np.isnan(series.numbers)]
    changes = np.diff(values)
    rises, falls = changes[changes > 0], np.flatnonzero(changes < 0)
    has_register_name = header_patterns.REGISTER.search(normalize_header(series.variable.header))
    if is_expected or has_register_name or series.table.is_home_assistant:
        return len(rises) >= 3 * len(falls) - 1
    if len(rises) < 2 or len(rises) < 4 * len(falls) - 2:
        return False
    rise = np.median(rises)
    if np.median(values) > 500 * rise or len(rises) >= max(12, 50 * len(falls)):
        return True
    resets = len(rises) >= 12 and np.median(values[falls + 1]) <= 3 * rise
    if resets or (len(rises) >= 6 and not len(falls)):
        raise series.table.grid.make_error(
            f"{series.quoted_header} increases like a register. "
            "Give --kind register if it is one, or else --kind interval"
        )
    return False


def infer_home_quantity(
    series: Series, *, is_mains: bool, mains_quantity: Quantity | None
) -> Quantity:
    """Return the quantity of a home's `series`, or raise InputError if its unit is unknown.

    `mains_quantity` is that of the mains column in the same table, if it is already known.
    """
    table, header = series.table, series.variable.header
    if series.variable.unit and series.variable.unit not in HEADER_UNITS:
        raise table.grid.make_error(
            f"{series.quoted_header} is in {series.variable.unit}, not in energy or power"
        )
    if unit := series.variable.unit or table.options.unit or _find_unit_in_title(table.grid.title):
        return _infer_kind_from_unit(
            series, unit, mains_quantity is not None and mains_quantity.kind == "register"
        )
    for pattern, known_unit, known_kind in header_patterns.DATASET_COLUMNS:
        if pattern.fullmatch(header):
            return Quantity(known_kind, known_unit)
    if set(map(normalize_header, table.grid.headers)) >= header_patterns.REFIT_HEADERS:
        return Quantity("power", "W")
    if mains_quantity and not any(map(any, table.labels)):
        return mains_quantity
    if _is_tidy_watts(series):
        return Quantity("power", "W")
    return _infer_quantity_from_magnitude(series, is_mains)


def _find_unit_in_title(title: str) -> str | None:
    """Return the only unit in `title`, as in `UOM,kWh`. A lone W may be part of an address."""
    title_words = normalize_header(title).split()
    mentions_unit = any(map(header_patterns.UNIT.search, title_words))
    units = {
        header_patterns.ELECTRIC_UNITS.get(word)
        for word in title_words
        if word != "w" or mentions_unit
    }
    return next(filter(None, units)) if len(units - {None}) == 1 else None


def _is_tidy_watts(series: Series) -> bool:
    """Return whether `series`, which has no unit, is in a tidy file of sub-hourly watts.

    From five minutes on, W and Wh are both plausible, so the headers must identify the layout.
    """
    table, step_s = series.table, series.step_s or HOUR_S
    if not is_tidy(table) or step_s >= HOUR_S or table.options.kind not in (None, "power"):
        return False
    if "mains" not in map(normalize_header, table.grid.headers):
        return has_device_columns(table)
    if not (step_s < 300 or has_device_columns(table) or "outdoor_celsius" in table.grid.headers):
        return False
    mean_kw = _compute_winsorized_mean(_compute_loads(series, "power")) / 1000
    return MAINS_MEAN_RANGE_KW[0] <= mean_kw <= MAINS_MEAN_RANGE_KW[1] and not is_register(series)


def get_tidy_quantity(series: Series) -> Quantity:
    """Return the tidy format's quantity: W, or else kWh per interval if that is plausible."""
    if _is_tidy_watts(series):
        return Quantity("power", "W")
    per_hour = HOUR_S / min(series.step_s or HOUR_S, HOUR_S)
    if (
        np.nanmax(series.numbers) * per_hour > SUBMETER_PEAK_RANGE_KW[1]
        and not series.table.options.kind
    ):
        known = series.numbers[~np.isnan(series.numbers)]
        is_monotonic = len(known) > 24 and (np.diff(known) >= 0).all() and known[0] < known[-1] / 2
        if is_monotonic or np.median(known) * per_hour > MAX_MEDIAN_HOURLY_KWH:
            raise series.table.grid.make_error(
                f"{series.quoted_header} has a median of {np.median(known):g}, "
                "too much for a home's kWh per row. "
                "Give --unit (W, kW, Wh or kWh) and --kind (power, interval or register)"
            )
    return Quantity("interval", "kWh")


def _infer_quantity_from_magnitude(series: Series, is_mains: bool) -> Quantity:
    """Infer the kind from the header or the values, then the unit that gives a plausible load."""
    name, kind = normalize_header(series.variable.header), series.table.options.kind
    if (
        kind is None
        and header_patterns.POWER.search(name)
        and not header_patterns.ENERGY.search(name)
    ):
        kind = "power"
    kind = kind or ("register" if is_register(series) else None)
    if kind is None and header_patterns.ENERGY.search(name) and not series.table.is_home_assistant:
        kind = "interval"
    loads = _compute_loads(series, kind) if kind else np.zeros(0)
    if kind and len(loads):
        if not loads.any():
            return Quantity(kind, "kW" if kind == "power" else "kWh")
        low_kw, high_kw = MAINS_MEAN_RANGE_KW if is_mains else SUBMETER_PEAK_RANGE_KW
        magnitude = (
            _compute_winsorized_mean(loads) if is_mains else np.quantile(loads[loads > 0], 0.99)
        )
        for unit in ("W", "kW") if kind == "power" else ("Wh", "kWh"):
            if low_kw <= magnitude * TO_KILO[unit] <= high_kw:
                reason = "the only unit that gives a plausible load (see --unit)"
                series.table.diagnostics.warn_once(
                    name, f"{series.quoted_header} is read as {kind} in {unit}, {reason}"
                )
                return Quantity(kind, unit)
    role = infer_role(series.table, series.variable) or "mains"
    example = quote_value(f"{role} (kWh)={series.variable.header}")
    raise series.table.grid.make_error(
        f"{series.quoted_header} names no unit. Give --unit W, kW, Wh or kWh, "
        f"or for this column alone --column {example}"
    )


def _compute_loads(series: Series, kind: StreamKind) -> Floats:
    """Return power values in the column's unit or, for energy, in that unit per hour."""
    known = series.select_rows(~np.isnan(series.numbers))
    if kind != "register":
        rows_per_hour = HOUR_S / (series.step_s or HOUR_S) if kind == "interval" else 1.0
        loads: Floats = np.abs(known.numbers) * rows_per_hour
        return loads
    # Sample every 15 minutes, because quantization dominates a register's shorter differences.
    _, first_indices = np.unique(known.time_s // 900, return_index=True)
    rates: Floats = (
        np.diff(known.numbers[first_indices]) * HOUR_S / np.diff(known.time_s[first_indices])
    )
    return rates[rates >= 0]


def _compute_winsorized_mean(loads: Floats) -> float:
    return float(np.minimum(loads, np.quantile(loads, 0.95, method="lower")).mean())
