"""The text of home alerts, for the page and for notifications."""

from typing import NamedTuple

from loadlens.models.alert_episodes import Outcome
from loadlens.models.channels import MAINS
from loadlens.models.home_alerts.faults import Fault, FaultKind
from loadlens.models.readings import HOUR_S

_RECOVERY_MESSAGES = {
    FaultKind.FRIDGE_RUNNING: "It no longer runs more than usual",
    FaultKind.FRIDGE_STOPPED: "It runs again",
    FaultKind.ALWAYS_ON: "The always-on load has fallen again",
    FaultKind.LEFT_ON: "It is off again",
    FaultKind.AWAY: "The unusual use has ended, or you are back",
}
_CLOSING_MESSAGES = {
    Outcome.ACCEPTED: "Accepted as normal",
    Outcome.ACCEPTED_AUTOMATICALLY: "It has lasted so long that it now counts as normal",
    Outcome.WITHDRAWN: "Corrected readings no longer show it",
    Outcome.UNWATCHED: "It is no longer watched, because the config has changed",
}


class FaultText(NamedTuple):
    """The heading of an alert, its description, and what to do about it."""

    title: str
    message: str
    advice: str


def describe_fault(fault: Fault, until_s: int) -> FaultText:
    """Return the text of the open alert for `fault`, which has lasted until `until_s`."""
    is_mains, duration = fault.subject == MAINS, _format_duration(until_s - fault.since_s)
    name = fault.subject.replace("_", " ")
    expected, excess = _format_power(fault.expected_kw), _format_power(fault.excess_kw)
    observed = _format_power(round(fault.expected_kw, 3) + round(fault.excess_kw, 3))
    fridge = "A fridge or freezer" if is_mains else f"The {name}"
    match fault.kind:
        case FaultKind.FRIDGE_RUNNING:
            change = f"has averaged {observed} instead of {expected}"
            is_continuous = False
            if fault.duty_cycles:
                usual, current = fault.duty_cycles
                change = f"has run {current:.0%} of the time instead of {usual:.0%}"
                is_continuous = current > 0.95
            return FaultText(
                f"{fridge} runs {'without a pause' if is_continuous else 'much more than usual'}",
                f"{fridge} {change} for {duration}",
                "Check that its door is shut, that the seal is tight and that it is still cold. "
                "Ice inside or dust on the coils at the back has the same effect.",
            )
        case FaultKind.FRIDGE_STOPPED:
            return FaultText(
                f"{fridge} {'seems to have' if is_mains else 'has'} stopped",
                f"{fridge} has not run for {duration}. It usually averages {expected}",
                "Check its plug, its fuse and the temperature inside before the food spoils.",
            )
        case FaultKind.ALWAYS_ON:
            return FaultText(
                f"Always-on rose by {excess}",
                f"The always-on load has been {observed} instead of {expected} for {duration}",
                "Look for what was switched on then and now runs day and night: a pump, "
                "a towel rail, a computer, or a fridge that no longer pauses.",
            )
        case FaultKind.LEFT_ON:
            appliance = "A heater or oven" if is_mains else f"The {name}"
            return FaultText(
                f"{appliance} may have been left on",
                f"{'Something' if is_mains else appliance} has drawn about {excess} for "
                f"{duration}, which is unusual for this home",
                "Check the oven, the hob, heaters and the iron."
                if is_mains
                else "Switch it off if nobody is using it.",
            )
        case FaultKind.AWAY:
            return FaultText(
                "Unusual use while you are away",
                f"The home drew {observed} while you were away. Unattended, it draws {expected}",
                "Ask someone to look in, unless a visitor or a timer explains it.",
            )


def describe_closing(fault: Fault, outcome: Outcome, end_s: int) -> str:
    """Return the closing message for `fault`, which lasted until `end_s`."""
    if outcome != Outcome.RECOVERED:
        return _CLOSING_MESSAGES[outcome]
    return f"{_RECOVERY_MESSAGES[fault.kind]}, after {_format_duration(end_s - fault.since_s)}"


def _format_power(kw: float) -> str:
    return f"{abs(kw):.1f} kW" if abs(kw) >= 1 else f"{abs(kw) * 1000:.0f} W"


def _format_duration(duration_s: int) -> str:
    hours = max(duration_s // HOUR_S, 1)
    return f"{hours // 24} days" if hours >= 48 else f"{hours} hour{'s' * (hours > 1)}"
