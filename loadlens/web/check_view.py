"""The view model of a building's engineering checks, and of its rules ranked by savings."""

from collections.abc import Sequence
from typing import NamedTuple

from loadlens.models.buildings import Records
from loadlens.models.checks.findings import Finding, format_criterion
from loadlens.models.checks.settings import CheckSettings
from loadlens.models.habits import wording
from loadlens.models.habits.rule import merge_rules
from loadlens.models.habits.rule_savings import MAX_LISTED_RULES, RuleSaving, rank_rule_savings
from loadlens.models.prices import SitePrices
from loadlens.web.rule_view import RuleView


class CheckRow(NamedTuple):
    """A `finding` with the text of its `criterion`."""

    finding: Finding
    criterion: str


class SavingRow(NamedTuple):
    """A rule formatted for display, with its `saving`."""

    condition: str
    consequence: str
    saving: RuleSaving


class CheckView(NamedTuple):
    """The rows of checks.html."""

    failed: list[CheckRow]
    others: list[CheckRow]
    savings: list[SavingRow]


def build_check_view(
    findings: Sequence[Finding],
    rule_view: RuleView | None,
    records: Records,
    settings: CheckSettings,
    prices: SitePrices,
) -> CheckView:
    """Return the view of `findings`, and of the rules of `rule_view` as evaluated on `records`."""
    rows, savings = [CheckRow(item, format_criterion(item.check)) for item in findings], []
    if rule_view:
        rules, levels = merge_rules(rule_view.rules), rule_view.levels
        savings = [
            SavingRow(
                wording.format_condition(rules[saving.index], levels),
                wording.format_consequence(rules[saving.index], levels),
                saving,
            )
            for saving in rank_rule_savings(rules, levels, records, settings, prices)
        ]
    return CheckView(
        [row for row in rows if row.finding.faults],
        [row for row in rows if not row.finding.faults],
        savings[:MAX_LISTED_RULES],
    )
