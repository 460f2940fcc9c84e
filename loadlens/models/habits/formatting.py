"""Rules and levels as lines of text or JSON. Each line ends with a newline."""

import json
import textwrap
from collections.abc import Callable, Iterator

import numpy as np

from loadlens.models.habits.analysis import Analysis
from loadlens.models.habits.levels import Levels
from loadlens.models.habits.rule import RuleSet, TermIds, merge_rule_set, merge_rules
from loadlens.models.habits.wording import format_percent, replace_control_characters, sentence
from loadlens.solvers.item_table import find_distinct_rows

RULES_PER_CHUNK = 100_000
NO_RULES_NOTE = (
    "No rule stands out from chance. Give more days of data, lower --alpha or --beta, "
    "or see every rule with --select all."
)
LIFT_NOTE = "Lift is how many times likelier the outcome is under the condition than overall."

TermFormatter = Callable[[str, str], str]  # takes a variable's name and its levels' label


def format_summary(analysis: Analysis) -> str:
    """Return a sentence that states the input size and the search parameters of `analysis`."""
    thresholds = analysis.thresholds
    return (
        f"Searched {analysis.record_count:,} records of {len(analysis.levels.scales)} variables "
        f"for rules of up to {analysis.max_items} items (--max-items), with alpha "
        f"{thresholds.alpha:g}, beta {thresholds.beta} and gamma {thresholds.gamma:g}."
    )


def format_rule_json_lines(analysis: Analysis) -> Iterator[str]:
    """Yield a JSON object for each rule of `analysis`, before merging."""
    rules = analysis.rules
    is_ranked = analysis.select == "ranked"
    lifts = iter([f', "lift": {rule.lift:.3f}' for rule in rules] if is_ranked else [])
    for condition, consequence, count, of in _format_rows(
        rules, analysis.levels, lambda name, label: f"{json.dumps(name)}: {json.dumps(label)}"
    ):
        yield (
            f'{{"if": {{{condition}}}, "then": {{{consequence}}}, '
            f'"count": {count}, "of": {of}{next(lifts, "")}}}\n'
        )


def format_rule_text_lines(analysis: Analysis) -> Iterator[str]:
    """Yield the merged rules of `analysis`: as sentences if ranked, and otherwise as a table."""
    levels, summary = analysis.levels, format_summary(analysis)
    if analysis.select == "ranked":
        ranked = merge_rules(list(analysis.rules))
        for rank, rule in enumerate(ranked, start=1):
            yield f"{rank:2}. {sentence(rule, levels)}, lift {rule.lift:.1f}\n"
        notes = f"{LIFT_NOTE if ranked else NO_RULES_NOTE} {summary}"
        yield "\n" * bool(ranked) + textwrap.fill(notes, 100, break_on_hyphens=False) + "\n"
        return
    merged = merge_rule_set(analysis.rules)
    yield f"{summary}\n{len(analysis.rules):,} rules, {len(merged):,} after merging.\n\n"
    yield from format_level_text_lines(levels)
    yield f"\nratio {'count':>8} {'of':>8}  rule\n"
    by_consequence = merged.select_rows(np.lexsort(merged.consequence.T[::-1]))
    for condition, consequence, count, of in _format_rows(
        by_consequence, levels, lambda name, label: replace_control_characters(f"{name}={label}")
    ):
        yield f"{format_percent(count, of):>5} {count:8} {of:8}  {condition} -> {consequence}\n"


def format_level_text_lines(levels: Levels) -> Iterator[str]:
    """Yield a line for each variable of `levels`, with its labels and their value ranges."""
    width = max((len(scale.name) for scale in levels.scales), default=0)
    for scale in levels.scales:
        phrases = ", ".join(scale.format_phrase([level]) for level in range(len(scale.labels)))
        yield replace_control_characters(f"{scale.name:{width}}  {phrases}") + "\n"


def format_level_json_lines(levels: Levels) -> Iterator[str]:
    """Yield a JSON object for each variable of `levels`."""
    for scale in levels.scales:
        fields: dict[str, object] = {"variable": scale.name, "levels": scale.labels}
        if scale.kind == "number":
            fields |= {"edges": scale.edges, "unit": scale.unit}
        yield json.dumps(fields) + "\n"


def _format_rows(
    rules: RuleSet, levels: Levels, format_term: TermFormatter
) -> Iterator[tuple[str, str, int, int]]:
    """Yield each rule's condition and consequence as text, followed by its `count` and `of`."""
    order = sorted(range(len(rules.terms)), key=rules.terms.__getitem__)
    ranks = np.append(np.argsort(order), len(order))  # padding sorts last
    terms = ((levels.scales[rules.terms[j].variable], rules.terms[j].levels) for j in order)
    texts = [f", {format_term(scale.name, scale.format_label(codes))}" for scale, codes in terms]
    text_by_rank = np.array([*texts, ""], dtype=object)

    def format_sides(sides: TermIds) -> list[str]:
        # Many rules share a side, so each distinct side is formatted once.
        side_ids, first_rows = find_distinct_rows(sides)
        rows = text_by_rank[np.sort(ranks[sides[first_rows]])].tolist()
        distinct_sides = ["".join(row)[2:] for row in rows]
        return [distinct_sides[side_id] for side_id in side_ids.tolist()]

    for start in range(0, len(rules), RULES_PER_CHUNK):
        chunk = rules.select_rows(slice(start, start + RULES_PER_CHUNK))
        sides = format_sides(chunk.condition), format_sides(chunk.consequence)
        yield from zip(*sides, chunk.count.tolist(), chunk.of.tolist(), strict=True)
