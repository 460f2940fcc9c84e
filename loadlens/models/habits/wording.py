"""Rules as English text."""

import re

from loadlens.models.habits.levels import Levels
from loadlens.models.habits.rule import Rule, Side

CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\ufffe\uffff]")


def sentence(rule: Rule, levels: Levels) -> str:
    """Return `rule` as a sentence, with the names and value ranges of `levels`.

    For example: `On weekdays 23:00-06:00, electricity is low (under 41 kW): 96% of 1,204 records`
    """
    statement = f"{format_condition(rule, levels)}, {format_consequence(rule, levels)}"
    return f"{statement}: {format_percent(rule.count, rule.of)} of {rule.of:,} records"


def format_condition(rule: Rule, levels: Levels) -> str:
    """Return the condition of `rule` as a capitalized clause: `On weekdays, when mode is day`."""
    time, states = _format_time(rule.condition, levels), _format_states(rule.condition, levels)
    clause = ", ".join(filter(None, [time, f"when {' and '.join(states)}" if states else ""]))
    return clause[0].upper() + clause[1:]


def format_consequence(rule: Rule, levels: Levels) -> str:
    """Return the consequence of `rule` as a clause: `electricity is low (under 41 kW)`."""
    time, states = _format_time(rule.consequence, levels), _format_states(rule.consequence, levels)
    return " and ".join([f"it is {time}", *states] if time else states)


def format_side_lines(side: Side, levels: Levels) -> list[str]:
    """Return a line for the calendar terms of `side`, if it has any, and one per other term."""
    return list(filter(None, [_format_time(side, levels), *_format_states(side, levels)]))


def format_percent(count: int, total: int) -> str:
    """Return `count / total` as a rounded percentage, which is 100% only if the two are equal."""
    return f"{min((200 * count + total) // (2 * total), 100 if count == total else 99)}%"


def replace_control_characters(text: str) -> str:
    """Replace with spaces the characters of `text` that would corrupt a line, a terminal or XML."""
    return CONTROL_CHARACTERS.sub(" ", text)


def _format_time(side: Side, levels: Levels) -> str:
    days = hours = ""
    for variable, codes in side:
        scale = levels.scales[variable]
        if scale.kind == "day":
            days = "on any day" if len(codes) > 1 else f"on {scale.labels[codes[0]]}s"
        elif scale.kind == "time":
            is_all_day = scale.format_label(codes) == "*"
            hours = "at any time" if is_all_day else scale.format_phrase(codes)
    if hours[:1].isdigit() and not days:
        days = "during"
    return f"{days} {hours}".strip()


def _format_states(side: Side, levels: Levels) -> list[str]:
    terms = ((levels.scales[variable], codes) for variable, codes in side)
    return sorted(
        replace_control_characters(f"{scale.name} is {scale.format_phrase(codes)}")
        for scale, codes in terms
        if not scale.is_calendar
    )
