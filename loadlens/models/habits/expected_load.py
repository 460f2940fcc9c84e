"""A meter's fitted baseline model, and its residuals over the recent weeks."""

from collections.abc import Iterable
from dataclasses import replace
from weakref import WeakSet

import numpy as np
from msgspec import Struct

from loadlens.arrays import Bools, Floats, Ints
from loadlens.models.baseline.load import HourlyLoad, convert_to_celsius, infer_temperature_unit
from loadlens.models.baseline.model import LAG_HOURS, fit_baseline
from loadlens.models.calendar import HOURS_PER_DAY
from loadlens.models.habits.hourly_history import HourlyHistory
from loadlens.models.habits.variable_state import Span
from loadlens.models.readings import DAY_S, HOUR_S
from loadlens.models.work_calendar import WorkCalendar

FIT_DAYS = 365
RESIDUAL_DAYS = 63  # before the end of the fit
MATURE_MODEL_HOURS = 42 * 24  # with fewer, a model can confuse the weather with the day of the week
MAX_RETAINED_MODELS = 6  # per process. Each takes 1 MB; the others are fitted again every hour

_retained_models: WeakSet[MeterModel] = WeakSet()


class FitInputs(Struct):
    """The hours of a fit. They are stored instead of the coefficients, which are much larger."""

    until_s: int
    excluded_spans_s: list[Span]


class MeterModel:
    """The baseline model of `meter`, fitted to the FIT_DAYS of `history` that `inputs` selects.

    Raises InsufficientDataError if they have too few hours.
    """

    def __init__(
        self, history: HourlyHistory, meter: str, calendar: WorkCalendar, inputs: FitInputs
    ) -> None:
        self._history, self._meter, self._calendar = history, meter, calendar
        self.from_s = inputs.until_s - RESIDUAL_DAYS * DAY_S
        load, peak_kw = history.read_hours(meter, inputs.until_s - FIT_DAYS * DAY_S, inputs.until_s)
        is_excluded = mask_spans(load.start_s, inputs.excluded_spans_s)
        is_earlier = ~is_excluded & (load.start_s < self.from_s)
        self.earlier_peak_kw = float(np.fmax.reduce(peak_kw[is_earlier], initial=-np.inf))
        self._temperature_unit = ""
        if (name := history.temperature_variable) and load.temperature_c is not None:
            unit = history.units[name]
            self._temperature_unit = infer_temperature_unit(load.temperature_c, name, unit)
        rows = slice(max(int(np.isfinite(load.kwh).argmax()) - LAG_HOURS, 0), None)
        load = self._convert_temperature(load.select_rows(rows))
        self._baseline = fit_baseline(load, calendar, is_excluded[rows])
        self.maturity = min(self._baseline.statistics.hour_count / MATURE_MODEL_HOURS, 1)

    def reserve_memory(self) -> bool:
        """Return whether the model may stay in memory between updates."""
        if len(_retained_models) < MAX_RETAINED_MODELS:
            _retained_models.add(self)
        return self in _retained_models

    def compute_residuals(self, until_s: int, excluded_spans_s: Iterable[Span]) -> ResidualTable:
        """Return the residuals from `from_s` to `until_s`, with NaN in `excluded_spans_s`."""
        history = self._history
        load, peak_kw = history.read_hours(self._meter, self.from_s - LAG_HOURS * HOUR_S, until_s)
        # By default the model follows the drift within its fit, which would hide a step.
        level_s = self._baseline.last_s + 3 * DAY_S
        prediction = np.array(self._baseline.predict(self._convert_temperature(load), level_s))
        rows = slice(LAG_HOURS, None)
        load = load.select_rows(rows)
        table = ResidualTable(load, peak_kw[rows], prediction[:, rows], self._calendar)
        table.exclude_spans(excluded_spans_s)
        return table

    def _convert_temperature(self, load: HourlyLoad) -> HourlyLoad:
        if load.temperature_c is None:
            return load
        temperature_c = convert_to_celsius(load.temperature_c, self._temperature_unit)
        return replace(load, temperature_c=temperature_c)


class ResidualTable:
    """Consecutive hours of a meter, with the model's (expected, low, high) kWh in `prediction`.

    The arrays `*_by_day` have the shape (local days from `first_day`, 24). `slots`
    is the hour of the day, plus 24 on weekends and days off.
    """

    def __init__(
        self, load: HourlyLoad, peak_kw: Floats, prediction: Floats, calendar: WorkCalendar
    ) -> None:
        self.start_s, self.kwh, self.prediction = load.start_s, load.kwh, prediction
        self.first_s, self.until_s = int(load.start_s[0]), int(load.start_s[-1]) + HOUR_S
        self.peak_kw, self.residuals = peak_kw, load.kwh - prediction[0]
        self.days, self._hours = np.divmod(load.local_s // HOUR_S, HOURS_PER_DAY)
        self.first_day = int(self.days[0])
        days = np.arange(self.first_day, self.days[-1] + 1)
        self.is_day_off = ~np.is_busday(days.astype("datetime64[D]")) | calendar.is_day_off(days)
        self.slots = self._hours + HOURS_PER_DAY * self.is_day_off[self.days - self.first_day]

    def exclude_spans(self, spans_s: Iterable[Span]) -> None:
        """Set the residuals and the normal peaks of the hours that overlap `spans_s` to NaN."""
        is_excluded = mask_spans(self.start_s, spans_s)
        self.residuals[is_excluded] = np.nan
        self.normal_peak_kw = np.where(is_excluded, np.nan, self.peak_kw)
        grids = np.full((3, len(self.is_day_off), HOURS_PER_DAY), np.nan)
        grids[:, self.days - self.first_day, self._hours] = (
            self.residuals,
            self.kwh,
            self.prediction[0],
        )
        self.residuals_by_day, self.kwh_by_day, self.predicted_by_day = grids

    def get_row(self, time_s: int) -> int:
        """Return the index of the hour that contains `time_s`, or 0 for an earlier time."""
        return max((time_s - self.first_s) // HOUR_S, 0)

    def find_measured_rows(self, from_s: int, end_row: int) -> Ints:
        """Return the indices of the hours that have a residual, from `from_s` to `end_row`."""
        first_row = self.get_row(from_s)
        return first_row + np.flatnonzero(~np.isnan(self.residuals[first_row:end_row]))

    def get_day(self, time_s: int) -> int:
        """Return the local day of `time_s`, limited to those of the table."""
        return int(self.days[min(self.get_row(time_s), len(self.days) - 1)])

    def get_day_row(self, day: int) -> int:
        """Return the index of the first hour of the local `day`."""
        return int(self.days.searchsorted(day))


def mask_spans(start_s: Ints, spans_s: Iterable[Span]) -> Bools:
    """Return which of the consecutive hours that begin at `start_s` overlap one of `spans_s`."""
    mask, first_s = np.zeros(len(start_s), bool), int(start_s[0])
    for from_s, until_s in spans_s:
        if until_s > first_s:
            mask[max(from_s - first_s, 0) // HOUR_S : -((first_s - until_s) // HOUR_S)] = True
    return mask
