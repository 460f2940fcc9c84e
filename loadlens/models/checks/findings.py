"""The results of a building's checks over a table of records, as data, text and JSON."""

import json
from collections.abc import Container, Iterable, Iterator, Sequence
from datetime import UTC, date, datetime
from math import isnan
from textwrap import TextWrapper
from typing import NamedTuple

import numpy as np

from loadlens.errors import InputError
from loadlens.models.baseline.load import get_variable_units
from loadlens.models.buildings import Records
from loadlens.models.checks.catalog import build_checks
from loadlens.models.checks.check import Check, format_duration
from loadlens.models.checks.runs import Run, Totals, iter_runs
from loadlens.models.checks.settings import CheckSettings
from loadlens.models.checks.signals import Signals
from loadlens.models.habits.wording import replace_control_characters
from loadlens.models.prices import SitePrices
from loadlens.models.readings import DAY_S, HOUR_S
from loadlens.models.work_calendar import WorkCalendar, get_date

MAX_CYCLING_PERIOD_S = 300  # longer records hide most starts
MAX_LISTED_DAYS = 8


class Finding(NamedTuple):
    """The `faults` of `check`, each at least as long as its duration, in local clock seconds."""

    check: Check
    faults: list[tuple[int, int]]  # [from, until)
    totals: Totals  # of the faults
    tested_s: int  # the time in which the check applied
    last_fault_s: int | None  # Unix time

    @property
    def days(self) -> list[date]:
        """The local days with a fault."""
        spans = (
            range(from_s // DAY_S, (until_s - 1) // DAY_S + 1) for from_s, until_s in self.faults
        )
        return [get_date(day) for day in sorted({day for span in spans for day in span})]

    def format_result(self) -> str:
        """Return a sentence with the days, the duration and the size of the faults, if any."""
        if not self.tested_s:
            if self.check.counts_starts:
                return "Not tested: it needs a running machine, and readings every 5 minutes."
            return "Not tested: its conditions never held, or a variable was missing."
        if not (days := self.days):
            return f"Passed, in {format_duration(self.tested_s)} tested."
        listed = ", ".join(map(str, days[-MAX_LISTED_DAYS:]))
        label = "the last are " if len(days) > MAX_LISTED_DAYS else ""
        return (
            f"{format_totals(self.check, self.totals)}, on {len(days):,} "
            f"day{'s' * (len(days) > 1)}: {label}{listed}."
        )


def list_checks(
    records: Records, settings: CheckSettings, unwatched: Container[str] = ()
) -> list[Check]:
    """Apply `build_checks` to the variables of `records`. Raises InputError for its errors."""
    try:
        return build_checks(settings, get_variable_units(records), unwatched)
    except ValueError as error:
        raise InputError(str(error)) from None


def check_records(
    records: Records,
    settings: CheckSettings,
    calendar: WorkCalendar,
    prices: SitePrices | None = None,
    unwatched: Container[str] = (),
) -> list[Finding]:
    """Return a finding for each of the `list_checks` of `records`, the largest fault first.

    Faults rank by wasted energy, and then by duration. There are no findings unless `records`
    have timestamps, and a period of an hour or less.
    """
    checks = list_checks(records, settings, unwatched)
    if records.start_s is None or not len(records) or (records.period_s or 0) > HOUR_S:
        return []
    signals, findings = Signals(records, calendar), []

    def get_local_span_s(run: Run) -> tuple[int, int]:
        row = np.searchsorted(signals.start_s, run.from_s)
        offset_s = int(signals.local_s[row] - signals.start_s[row])
        return run.from_s + offset_s, run.until_s + offset_s

    for check in checks:
        is_testable = signals.period_s <= MAX_CYCLING_PERIOD_S or not check.counts_starts
        runs = list(iter_runs(check, signals, prices)) if is_testable else []
        faults = [run for run in runs if run.fails and run.totals.duration_s >= check.duration_s]
        totals = sum((run.totals for run in faults), Totals())
        tested_s = sum(run.totals.duration_s for run in runs)
        spans_s, last_s = list(map(get_local_span_s, faults)), faults[-1].from_s if faults else None
        findings.append(Finding(check, spans_s, totals, tested_s, last_s))
    return sorted(findings, key=lambda f: (-np.nan_to_num(f.totals.kwh), -f.totals.duration_s))


def format_criterion(check: Check) -> str:
    """Return the clause that defines a fault of `check`."""
    return f"{check.criterion}, for {format_duration(check.duration_s)}"


def format_totals(check: Check, totals: Totals) -> str:
    """Return the duration, the mean deviation and the wasted energy in `totals` of `check`."""
    parts = [format_duration(totals.duration_s)]
    if not isnan(totals.deviation_sum):
        excess = (totals.seen_sum - totals.expected_sum) / totals.duration_s
        deviation = totals.deviation_sum / totals.duration_s
        side = "off" if abs(excess) < 0.9 * deviation else "too high" if excess > 0 else "too low"
        amount = f"{deviation:,.0f}" if deviation >= 10 else f"{deviation:.2g}"
        parts.append(" ".join(filter(None, [amount, check.unit, side, "on average"])))
    if totals.kwh > 0:
        parts.append(f"{totals.kwh:,.0f} kWh" if totals.kwh >= 10 else f"{totals.kwh:.2g} kWh")
    return ", ".join(parts)


def format_finding_summary(findings: Sequence[Finding]) -> str:
    """Return a sentence that counts the failed, passed and untested ones among `findings`."""
    failed_count = sum(bool(finding.faults) for finding in findings)
    untested_count = sum(not finding.tested_s for finding in findings)
    passed_count = len(findings) - failed_count - untested_count
    untested = f", {untested_count} could not be tested" if untested_count else ""
    return f"Engineering checks: {failed_count} failed, {passed_count} passed{untested}."


def format_finding_text_lines(findings: Iterable[Finding]) -> Iterator[str]:
    """Yield a list item for each of `findings`, with its result and its criterion."""
    wrapper = TextWrapper(100, subsequent_indent="   ", break_on_hyphens=False)
    for finding in findings:
        check, result = finding.check, finding.format_result()
        paragraphs = [
            f" - {check.title}: {result}" if finding.faults else f" - {check.subject}: {result}",
            f"   It is a fault if {format_criterion(check)}.",
        ]
        if finding.faults and check.advice:
            paragraphs.append(f"   {check.advice}")
        for paragraph in paragraphs:
            yield wrapper.fill(replace_control_characters(paragraph)) + "\n"


def format_finding_json_lines(findings: Sequence[Finding]) -> Iterator[str]:
    """Yield a JSON object for each of `findings`. Its times are on the local clock."""
    for finding in findings:
        check, kwh = finding.check, finding.totals.kwh
        fields = {
            "kind": check.kind,
            "subject": check.subject,
            "title": check.title,
            "criterion": format_criterion(check),
            "tested_hours": finding.tested_s / HOUR_S,
            "fault_hours": finding.totals.duration_s / HOUR_S,
            "kwh": None if check.wasted_power is None else round(kwh, 3),
            "days": [str(day) for day in finding.days],
            "faults": [list(map(_format_clock_time, span_s)) for span_s in finding.faults],
        }
        yield json.dumps(fields) + "\n"


def _format_clock_time(local_s: int) -> str:
    return datetime.fromtimestamp(local_s, UTC).replace(tzinfo=None).isoformat()
