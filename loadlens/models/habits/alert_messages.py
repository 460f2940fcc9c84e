"""Alert messages: the violated rule, the expected and observed values, and the excess energy."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.alert_episodes import Outcome
from loadlens.models.buildings import TEXT
from loadlens.models.habits.changes import AlertPoint
from loadlens.models.habits.history import SLOTS_PER_DAY
from loadlens.models.habits.meter_monitor import Deviation
from loadlens.models.habits.range_baseline import Limits, RangeBaseline
from loadlens.models.habits.variable_state import VariableState
from loadlens.models.habits.wording import format_percent
from loadlens.solvers import conditional_ranges as ranges
from loadlens.solvers.similar_days import WINDOW_RADIUS

ACCEPTED_PHRASE = "has a new normal: the change was accepted"
OUTCOME_PHRASES = {
    Outcome.RECOVERED: "is back to its habits",
    Outcome.ACCEPTED: ACCEPTED_PHRASE,
    Outcome.ACCEPTED_AUTOMATICALLY: "was accepted automatically: {reason}",
    Outcome.WITHDRAWN: "was judged on records that have been withdrawn",
    Outcome.UNWATCHED: "is no longer watched as it was",
}
AFFECTED_PHRASE = " Affected from "
# By kind: the predicates of the title and of the summary, and the advice.
DEVIATION_PHRASES = {
    "step": (
        "stepped above its expected load",
        "has been above its expected load since {since}",
        "Look for equipment that was switched on, or taken off its schedule, at that time.",
    ),
    "ramp": (
        "is creeping above its expected load",
        "has been rising above its expected load since about {since}",
        "Look for something that wears or accumulates: a filter, a leak, a valve, added equipment.",
    ),
    "drop": (
        "dropped below its expected load",
        "has been below its expected load since {since}",
        "Check that nothing essential has stopped, and that the meter measures every phase.",
    ),
    "surge": (
        "surged during another alert",
        "has been above the level of its other alert since {since}",
        "Look for a second fault. The other alert's figures include this one's.",
    ),
    "peak": (
        "reached a new peak",
        "reached a new peak of {peak} from {since}, against a previous maximum of {previous}",
        "Look for large loads that ran at the same time.",
    ),
}


class AlertDescription(NamedTuple):
    """An alert's kind, its message without the excess, and its facts. It is stored by position."""

    kind: str
    summary: str
    evidence: dict[str, Any]


class RecordContext(NamedTuple):
    """The baseline and limits against which one record is evaluated."""

    baseline: RangeBaseline
    limits: Limits
    row: int  # the record's index in `limits`
    slot: int  # the record's quarter hour of the local day

    def get_limiting_rule(self, variable: int, side: int) -> tuple[int, Floats]:
        """Return the rule that sets the upper (`side` 1) or lower (-1) limit of `variable`.

        The result is the index of the condition's variable and the rule's range statistics. The
        index equals `variable` if the condition is the time of day.
        """
        limits, row = self.limits, self.row
        source = int((limits.high_source if side > 0 else limits.low_source)[row, variable])
        if source == variable:
            return source, limits.time_ranges[row, variable]
        return source, limits.get_level_range(row, source, variable)


def describe_rule_violation(
    context: RecordContext,
    variable: int,
    side: int,
    state: VariableState,
    text_by_code: Mapping[float, str],
    zone: ZoneInfo,
) -> AlertDescription:
    """Describe how `variable` violates its upper (`side` 1) or lower (-1) limit in `context`."""
    baseline = context.baseline
    name, unit = baseline.schema.names[variable], state.unit
    source, statistics = context.get_limiting_rule(variable, side)
    bound = statistics[ranges.HIGH if side > 0 else ranges.LOW]
    sample_count = int(statistics[ranges.SAMPLE_COUNT])
    if source == variable:
        condition = _format_time_condition(context, variable)
        count = statistics[ranges.COUNT_TO_HIGH if side > 0 else ranges.COUNT_FROM_LOW]
        if unit == TEXT:
            count = statistics[[ranges.COUNT_TO_HIGH, ranges.COUNT_FROM_LOW]].sum() - sample_count
    else:
        level = context.limits.levels[context.row, source]
        condition = _format_level_condition(baseline, source, level, text_by_code)
        values = baseline.history[variable, baseline.history_levels[source] == level]
        count = np.sum(values == bound if unit == TEXT else (bound - values) * side >= 0)
    expected: float | str
    observed: float | str
    if unit == TEXT:
        expected, observed = text_by_code[bound], text_by_code[state.value]
        consequence, comparison = f"{name} is {expected}", f"Expected {expected}, seen {observed}"
    else:
        expected, observed = float(statistics[ranges.TYPICAL]), state.observed_value
        relation = "at most" if side > 0 else "at least"
        consequence = f"{name} is {relation} {_format_quantity(bound, unit)}"
        comparison = (
            f"Expected about {_format_quantity(expected, unit)}, "
            f"seen {_format_quantity(observed, unit)}"
        )
    count = int(count)
    return AlertDescription(
        "habit",
        f"{name} has broken a habit since {_format_local_time(state.run_start_s, zone)}. "
        f"{condition}, {consequence} ({format_percent(count, sample_count)} of "
        f"{sample_count:,} records). {comparison}",
        {"condition": condition, "consequence": consequence, "count": count, "of": sample_count}
        | {"expected": expected, "seen": observed, "unit": unit},
    )


def describe_stuck_sensor(
    name: str, state: VariableState, normal_repeat_count: float, zone: ZoneInfo
) -> AlertDescription:
    """Describe a stuck variable that normally changes within `normal_repeat_count` records."""
    consequence = f"{name} changes within {normal_repeat_count * 24 / SLOTS_PER_DAY:g} h"
    return AlertDescription(
        "stuck",
        f"{name} seems stuck: it has read {_format_quantity(state.value, state.unit)} since "
        f"{_format_local_time(state.run_start_s, zone)}. Usually {consequence}",
        {"condition": "Usually", "consequence": consequence}
        | {"seen": state.value, "unit": state.unit},
    )


def describe_deviation(name: str, deviation: Deviation, zone: ZoneInfo) -> AlertDescription:
    """Describe the `deviation` of the meter `name` from its expected load."""
    title, summary, advice = DEVIATION_PHRASES[deviation.kind]
    summary = summary.format(
        since=_format_local_time(deviation.since_s, zone),
        peak=_format_quantity(deviation.peak_kw, "kW"),
        previous=_format_quantity(deviation.previous_peak_kw, "kW"),
    )
    evidence = {"title": f"{name} {title}", "advice": advice}
    return AlertDescription(deviation.kind, f"{name} {summary}", evidence)


def describe_variable(name: str, state: VariableState, zone: ZoneInfo) -> AlertDescription:
    """Describe an anomaly for which the state of an earlier release has no description."""
    kind, predicate = ("stuck", "seems stuck") if state.is_stuck else ("habit", "broke a habit")
    since = _format_local_time(state.run_start_s, zone)
    return AlertDescription(kind, f"{name} {predicate}, since {since}", {})


def describe_open_alert(summary: str, excess_kwh: float | None) -> str:
    """Return the message of an open alert."""
    return (
        f"{summary}." if excess_kwh is None else f"{summary}: {_format_excess(excess_kwh)} so far."
    )


def extract_summary(message: str) -> str:
    """Return the summary from which `describe_open_alert` built `message`."""
    return re.sub(r"(: [^:]* so far)?\.$", "", message)


def describe_closure(
    subject: str,
    outcome: Outcome,
    reason: str,
    since_s: int,
    excess_kwh: Mapping[str, float | None],
    zone: ZoneInfo,
) -> str:
    """Return the message that closes an alert. `excess_kwh` has a key per affected variable.

    `reason` explains an automatic acceptance.
    """
    parts = [
        name if kwh is None else f"{name} ({_format_excess(kwh)})"
        for name, kwh in sorted(excess_kwh.items(), key=lambda item: (item[0] != subject, item[0]))
    ]
    phrase = OUTCOME_PHRASES[outcome].format(reason=reason)
    since = _format_local_time(since_s, zone)
    return f"{subject} {phrase}.{AFFECTED_PHRASE}{since}: {', '.join(parts)}."


def describe_late_acceptance(closing: AlertPoint, now_s: int, zone: ZoneInfo) -> str:
    """Return the message of `closing` after its alert was accepted at `now_s`."""
    _, separator, details = closing.message.partition(AFFECTED_PHRASE)
    time = _format_local_time(now_s, zone)
    return f"{closing.subject} {ACCEPTED_PHRASE} on {time}.{separator}{details}"


def _format_excess(excess_kwh: float) -> str:
    quantity = _format_quantity(abs(excess_kwh), "kWh")
    return f"an excess of {quantity}" if excess_kwh >= 0 else f"{quantity} less than usual"


def _format_local_time(time_s: int, zone: ZoneInfo) -> str:
    return f"{datetime.fromtimestamp(time_s, zone):%Y-%m-%d %H:%M}"


def _format_time_condition(context: RecordContext, variable: int) -> str:
    baseline, statistics = context.baseline, context.limits.time_ranges[context.row, variable]
    slots = ((context.slot + step) % SLOTS_PER_DAY for step in (-WINDOW_RADIUS, WINDOW_RADIUS + 1))
    hours = "-".join(f"{slot // 4:02}:{slot % 4 * 15:02}" for slot in slots)
    condition = f"On {'weekends' if baseline.is_weekend else 'weekdays'} {hours}"
    low, high = statistics[ranges.DRIVER_LOW], statistics[ranges.DRIVER_HIGH]
    if np.isnan(low):
        return condition
    driver = int(baseline.drivers[variable])
    return f"{condition}, when {_format_value_range(baseline, driver, low, high)}"


def _format_level_condition(
    baseline: RangeBaseline, variable: int, level: int, text_by_code: Mapping[float, str]
) -> str:
    if variable in baseline.text_codes:
        text = text_by_code[baseline.text_codes[variable][level]]
        return f"When {baseline.schema.names[variable]} is {text}"
    low, high = baseline.edges[level : level + 2, variable]
    return f"When {_format_value_range(baseline, variable, low, high)}"


def _format_value_range(baseline: RangeBaseline, variable: int, low: float, high: float) -> str:
    name, unit = baseline.schema.names[variable], baseline.schema.units[variable]
    prefix = "" if low == high else f"{_format_quantity(low, '')} to "
    return f"{name} is {prefix}{_format_quantity(high, unit)}"


def _format_quantity(value: float, unit: str) -> str:
    # Adding 0.0 converts a negative zero.
    number = f"{value:,.0f}" if abs(value) >= 100 else f"{value + 0.0:.3g}"
    return f"{number} {unit}".rstrip()
