"""What `loadlens rules` adds to the mined rules: engineering checks, and possible savings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from textwrap import fill
from typing import NamedTuple

from loadlens.models.buildings import Records
from loadlens.models.checks import findings
from loadlens.models.checks.settings import CheckSettings
from loadlens.models.habits.analysis import Analysis
from loadlens.models.habits.rule import RuleSet, merge_rules
from loadlens.models.habits.rule_savings import format_saving_text_lines, rank_rule_savings
from loadlens.models.work_calendar import WorkCalendar

NO_CHECKS_NOTE = (
    "No check suits this table. Checks need timestamps at most an hour apart, and names such as "
    "supply_air_temp with supply_air_temp_setpoint: rename columns with --column, give "
    "--occupancy, or declare checks in a config and give --config."
)


class ReviewLines(NamedTuple):
    """The lines that precede and follow the rules."""

    checks: Sequence[str] = ()
    savings: Sequence[str] = ()


@dataclass(frozen=True)
class Review:
    """Formats a building's checks and savings where its records are, which may be on a cluster."""

    settings: CheckSettings
    checks_only: bool
    ranks_by_savings: bool
    as_json: bool

    def format_checks(self, records: Records, calendar: WorkCalendar) -> ReviewLines:
        """Return the result of every check of `records`."""
        if not (results := findings.check_records(records, self.settings, calendar)):
            return ReviewLines([] if self.as_json else [fill(NO_CHECKS_NOTE, 100) + "\n"])
        if self.as_json:
            return ReviewLines(list(findings.format_finding_json_lines(results)))
        summary = findings.format_finding_summary(results)
        return ReviewLines([f"{summary}\n", *findings.format_finding_text_lines(results)])

    def review_rules(self, records: Records, analysis: Analysis) -> tuple[Analysis, ReviewLines]:
        """Return the ranked `analysis` of `records` in the requested order, and its lines."""
        results = findings.check_records(records, self.settings, analysis.levels.calendar)
        check_lines, saving_lines = [], []
        if results:
            check_lines = [f"{findings.format_finding_summary(results)} --checks lists them all.\n"]
        if self.ranks_by_savings:
            rules = list(analysis.rules)
            savings = rank_rule_savings(rules, analysis.levels, records, self.settings)
            order = dict.fromkeys([*(saving.index for saving in savings), *range(len(rules))])
            analysis = replace(analysis, rules=RuleSet.from_rules([rules[j] for j in order]))
        if not self.as_json:
            if results:
                failed = (result for result in results if result.faults)
                check_lines += [*findings.format_finding_text_lines(failed), "\n"]
            merged = merge_rules(list(analysis.rules))
            if savings := rank_rule_savings(merged, analysis.levels, records, self.settings):
                saving_lines = ["\n", *format_saving_text_lines(savings)]
        return analysis, ReviewLines(check_lines, saving_lines)
