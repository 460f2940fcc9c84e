"""The view model of a building's levels, rules and association network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from markupsafe import Markup

from loadlens.models.habits import wording
from loadlens.models.habits.levels import Levels
from loadlens.models.habits.network import render_network_svg
from loadlens.models.habits.rule import Rule, merge_rules
from loadlens.models.habits.scales import Scale


class RuleRow(NamedTuple):
    """A rule formatted for display. `condition_count` records match its condition."""

    condition: str
    consequence: str
    confidence: str
    condition_count: int
    lift: float


@dataclass(frozen=True)
class RuleView:
    """The learned `levels` and `rules` of a building, formatted on demand by the templates."""

    levels: Levels
    rules: Sequence[Rule]  # in rank order

    def build_rows(self) -> list[RuleRow]:
        """Merge the rules and format each of them."""
        return [
            RuleRow(
                wording.format_condition(rule, self.levels),
                wording.format_consequence(rule, self.levels),
                wording.format_percent(rule.count, rule.of),
                rule.of,
                rule.lift,
            )
            for rule in merge_rules(self.rules)
        ]

    def get_sorted_scales(self) -> list[Scale]:
        """Return the time-of-day scale, then the loads, then the rest, without the day scale."""
        scales = (scale for scale in self.levels.scales if scale.kind != "day")
        return sorted(scales, key=lambda scale: (scale.kind != "time", not scale.is_energy))

    def render_network(self) -> Markup:
        """Return the association network as inline SVG."""
        return Markup(render_network_svg(self.rules, self.levels))
