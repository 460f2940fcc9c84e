"""Time series of single variables."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from loadlens.arrays import Bools, Floats, Ints, find_equal_runs
from loadlens.files.diagnostics import quote_value
from loadlens.files.local_time import LocalizedRows, localize_times
from loadlens.files.table import Table, Variable
from loadlens.files.time_columns import RowTimes
from loadlens.models.buildings import Column
from loadlens.models.calendar import get_utc_offsets_s
from loadlens.models.readings import HOUR_S

MAX_SAMPLED_GAPS = 500_000
MIN_ROWS_FOR_STEP_CHANGE = 8  # consecutive equal gaps that establish a new step


@dataclass(frozen=True)
class Series:
    """The readings of one variable in ascending order of `time_s`, which is Unix time.

    The arrays have one entry per row. `offset_s` holds the UTC offsets in the file, or 0 for naive
    times, and `lines` holds the line numbers.
    """

    table: Table
    variable: Variable
    time_s: Floats
    offset_s: Floats
    values: Column
    lines: Ints
    is_repeated_hour: Bools  # see LocalizedRows; only these rows may have a duplicate time
    stamp_at_end: bool
    step_s: float | None  # from --step, or the median gap between rows

    @property
    def numbers(self) -> Floats:
        return self.values.astype(np.float64, copy=False)

    @property
    def quoted_header(self) -> str:
        return quote_value(self.variable.header)

    @property
    def is_sparse_change_log(self) -> bool:
        """Whether the rows are mostly over an hour apart, but at no fixed period."""
        if not self.step_s or self.step_s <= 1.1 * HOUR_S or self.table.is_home_assistant:
            return False
        gaps_s = np.diff(self.time_s)
        is_periodic = (
            np.abs(gaps_s - np.round(gaps_s / self.step_s) * self.step_s) < 0.02 * self.step_s
        )
        return bool(
            is_periodic.mean() < 0.75 or 4 * gaps_s.min() < self.step_s < 4 * np.std(gaps_s)
        )

    def select_rows(self, rows: Bools | Ints | slice) -> Series:
        """Return a copy with only `rows`, a boolean mask or an array of indices."""
        return replace(self, **{name: getattr(self, name)[rows] for name in ROW_FIELDS})

    def get_offsets_s(self, times_s: Ints) -> Ints:
        """Return the UTC offsets at `times_s`, from --timezone if given, else from the file."""
        if zone := self.table.options.timezone:
            return get_utc_offsets_s(times_s, zone)
        rows = np.searchsorted(self.time_s, times_s, "right") - 1
        return self.offset_s[np.maximum(rows, 0)].astype(np.int64)

    def compute_durations_s(self, step_s: float) -> Floats:
        """Return each row's duration: the local step, by default `step_s`, up to the next row."""
        gaps_s = np.diff(self.time_s)
        if (gaps_s == step_s).all():
            return np.full(len(self.time_s), step_s)
        gaps_s = np.insert(gaps_s, 0 if self.stamp_at_end else len(gaps_s), np.inf)
        gaps_s[gaps_s == 0] = np.inf
        run_starts, run_lengths = find_equal_runs(gaps_s)
        steady = (run_lengths >= MIN_ROWS_FOR_STEP_CHANGE) & (gaps_s[run_starts] <= HOUR_S)
        steps_s = np.full(len(gaps_s), step_s)
        if steady.any() and not self.table.options.step_s:
            latest = np.maximum.accumulate(
                np.where(steady, np.arange(len(run_starts)), steady.argmax())
            )
            steps_s = np.repeat(gaps_s[run_starts][latest], run_lengths)
        return np.where(gaps_s <= 1.5 * steps_s, gaps_s, steps_s)


ROW_FIELDS = ("time_s", "offset_s", "values", "lines", "is_repeated_hour")


def is_known(values: Column) -> Bools:
    """Return a mask of the `values` that are neither None nor NaN."""
    known: Bools = np.not_equal(values, None) if values.dtype == object else ~np.isnan(values)  # type: ignore[call-overload]
    return known


def group_rows_by_label(label_ids: Ints) -> Iterator[tuple[int, Ints | slice]]:
    """Yield each distinct id in `label_ids` with the indices of its rows."""
    if (label_ids == label_ids[0]).all():
        yield int(label_ids[0]), slice(None)
        return
    order = np.argsort(label_ids, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(label_ids[order])) + 1):
        yield int(label_ids[rows[0]]), rows


def build_series(
    table: Table, times: RowTimes, lines: Ints, columns: Iterable[tuple[Variable, Column]]
) -> list[Series]:
    """Return a series for each non-empty column of rows that share a site and a label."""
    nonempty = [(variable, values) for variable, values in columns if is_known(values).any()]
    if not nonempty:
        return []
    has_reading = np.any([is_known(values) & (values != 0) for _, values in nonempty], axis=0)
    localized = localize_times(table, times, lines, has_reading)
    if not len(localized.time_s):
        return []
    step_s = table.options.step_s or _infer_step_s(localized.time_s)
    time_s = _remove_jitter(localized, step_s)
    rows, lines = localized.rows, lines[localized.rows]
    return [
        Series(
            table,
            variable,
            time_s,
            localized.offset_s,
            values[rows],
            lines,
            localized.is_repeated_hour,
            localized.stamp_at_end,
            step_s,
        )
        for variable, values in nonempty
    ]


def _infer_step_s(time_s: Floats) -> float | None:
    stride = len(time_s) // MAX_SAMPLED_GAPS | 1
    gaps_s = time_s[1::stride] - time_s[:-1:stride]
    gaps_s = gaps_s[gaps_s > 0]
    if not len(gaps_s):
        return None
    gaps_s.partition(middle := (len(gaps_s) - 1) // 2)
    gap_s = float(gaps_s[middle])
    rounded_s = 60 * round(gap_s / 60)
    return rounded_s if abs(gap_s - rounded_s) <= 0.02 * gap_s else gap_s


def _remove_jitter(localized: LocalizedRows, step_s: float | None) -> Floats:
    """Snap the times to multiples of `step_s` if all are within 2% of a step of one."""
    if not step_s or step_s < 60 or HOUR_S % step_s or not (localized.time_s % 60).any():
        return localized.time_s
    clock_s = localized.time_s + localized.offset_s
    jitter_s = clock_s - np.round(clock_s / step_s) * step_s
    return (
        localized.time_s - jitter_s if np.abs(jitter_s).max() <= 0.02 * step_s else localized.time_s
    )
