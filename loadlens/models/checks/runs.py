"""Runs of consecutive quarter hours in which a check passes or fails."""

from collections.abc import Iterator
from typing import Self

import msgspec
import numpy as np

from loadlens.arrays import Floats
from loadlens.models.checks.check import Check
from loadlens.models.checks.signals import Signals
from loadlens.models.prices import SitePrices
from loadlens.models.readings import HOUR_S, QUARTER_S


class Totals(msgspec.Struct, frozen=True):
    """Sums over failing time. The field names are stored keys. NaN is a quantity that is absent."""

    duration_s: int = 0
    seen_sum: float = 0  # value × seconds
    expected_sum: float = 0
    deviation_sum: float = 0  # of the absolute difference between the two
    kwh: float = 0
    cost: float = 0

    def __add__(self, other: Self) -> Self:
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return type(self)(*(left + right for left, right in pairs))


class Run(msgspec.Struct, frozen=True):
    """The Unix times [`from_s`, `until_s`), in which a check applied and had one result."""

    from_s: int
    until_s: int
    fails: bool
    totals: Totals


def iter_runs(
    check: Check, signals: Signals, prices: SitePrices | None = None, from_s: int = 0
) -> Iterator[Run]:
    """Yield the runs of `check` in the records of `signals` that start at `from_s` or later.

    Shorter records are grouped by quarter hour, which takes the result of the majority, so that
    noise does not interrupt a run.
    """
    result, period_s = check.assess_records(signals), signals.period_s
    rows = np.flatnonzero(result.applies & (signals.start_s >= from_s))
    if not len(rows):
        return
    start_s, fails, step_s = signals.start_s[rows], result.fails[rows], max(period_s, QUARTER_S)
    grouped_s = start_s // QUARTER_S * QUARTER_S if period_s < QUARTER_S else start_s
    steps_s, groups, row_counts = np.unique(grouped_s, return_inverse=True, return_counts=True)
    fail_counts = np.bincount(groups, fails)

    def compute_failing_means(values: Floats | None) -> Floats:
        if values is None:
            return np.full(len(steps_s), np.nan)
        sums = np.bincount(groups, np.where(fails, np.nan_to_num(values[rows]), 0))
        return np.asarray(sums / np.maximum(fail_counts, 1), np.float64)

    seen, expected = map(compute_failing_means, (result.seen, result.expected))
    kwh = compute_failing_means(_get_wasted_kw(check, signals)) * step_s / HOUR_S
    cost = np.full(len(steps_s), np.nan)
    if prices and check.wasted_power is not None:
        cost = kwh * prices.compute_import_prices(steps_s, step_s)
    sums = np.array([seen * step_s, expected * step_s, abs(seen - expected) * step_s, kwh, cost]).T
    is_kept = 2 * row_counts * period_s > step_s
    steps_s, sums, step_fails = (
        steps_s[is_kept],
        sums[is_kept],
        (2 * fail_counts > row_counts)[is_kept],
    )
    if not len(steps_s):
        return
    is_first = np.append(True, (np.diff(steps_s) > step_s) | (step_fails[1:] != step_fails[:-1]))
    firsts = np.flatnonzero(is_first)
    lasts = np.append(firsts[1:], len(steps_s)) - 1
    run_sums = np.add.reduceat(sums, firsts).tolist()
    for first, last, values in zip(firsts.tolist(), lasts.tolist(), run_sums, strict=True):
        first_s, until_s = int(steps_s[first]), int(steps_s[last]) + step_s
        totals = Totals(until_s - first_s, *values)
        yield Run(first_s, until_s, bool(step_fails[first]), totals)


def _get_wasted_kw(check: Check, signals: Signals) -> Floats | None:
    if isinstance(check.wasted_power, str):
        return signals.get_kw(check.wasted_power)
    return None if check.wasted_power is None else np.full(len(signals.start_s), check.wasted_power)
