"""The common form of declared and usual checks, and the tests that both kinds use."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from loadlens.arrays import Bools, Floats
from loadlens.models.checks.signals import Signals

type Predicate = Callable[[Signals], Bools]


class Assessment(NamedTuple):
    """A test's result by record. `seen` and `expected` are the values that it compared, if any."""

    applies: Bools
    fails: Bools  # ignored where the test does not apply
    seen: Floats | None = None
    expected: Floats | None = None


@dataclass(frozen=True)
class Check:
    """A `test` that is a fault if it fails for `duration_s` while all `guards` hold."""

    kind: str  # with `subject`, identifies the check and its alerts
    subject: str
    title: str  # states the fault
    criterion: str  # states the test, its limits and its guards
    advice: str
    variables: tuple[str, ...]  # the tested variable, followed by all other inputs
    test: Callable[[Signals], Assessment]
    duration_s: int
    guards: tuple[Predicate, ...] = ()
    unit: str = ""  # of the compared values
    wasted_power: str | float | None = None  # a meter or kW, consumed while the test fails
    counts_starts: bool = False  # of the tested variable

    def assess_records(self, signals: Signals) -> Assessment:
        """Return the result of `test` for `signals`, restricted to where all `guards` hold."""
        result = self.test(signals)
        applies = np.all([result.applies, *(guard(signals) for guard in self.guards)], axis=0)
        return result._replace(applies=applies, fails=applies & result.fails)


def assess_range(
    values: Floats, low: Floats | float, high: Floats | float, tolerance: Floats | float
) -> Assessment:
    """Test that `values` are at most `tolerance` outside [`low`, `high`].

    The test does not apply where an input is NaN. An absent limit is infinite.
    """
    expected = np.clip(values, np.minimum(low, high), np.maximum(low, high))
    # Rounding keeps a difference that equals the tolerance in decimal from exceeding it in binary.
    fails = np.abs(values - expected).round(9) > tolerance
    return Assessment(~np.isnan(expected), fails, values, expected)


def assess_start_rate(signals: Signals, name: str, max_starts: int) -> Assessment:
    """Test that `name` starts at most `max_starts` times an hour, in hours in which it runs."""
    counts = signals.count_hourly_starts(name)
    is_in_use = (counts > 0) | (signals.get_on_state(name) == 1)
    result = assess_range(counts, 0, max_starts, 0)
    return result._replace(applies=result.applies & is_in_use)


def list_distinct_names(names: Iterable[object]) -> tuple[str, ...]:
    """Return the distinct strings among `names`, in order."""
    return tuple(dict.fromkeys(name for name in names if isinstance(name, str)))


def format_duration(duration_s: float) -> str:
    """Return `duration_s` in minutes below two hours, and otherwise in hours."""
    if duration_s < 7200:
        return f"{duration_s / 60:.0f} minutes"
    return f"{round(duration_s / 3600, 1 if duration_s < 36_000 else None):,g} hours"
