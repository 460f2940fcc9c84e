"""Proposes a channel for each detected meter, by heuristics on its name and readings."""

import re
from dataclasses import replace

from loadlens.config.topics import ID_PLACEHOLDER
from loadlens.models.channels import SOLAR
from loadlens.models.submeters import infer_category
from loadlens.setup.field_inference import split_words
from loadlens.setup.meter_detection import DetectedMeter

MAINS_PATTERN = r"mains?|grid|house|whole|utility meter|smart ?meter|sml|panel"
SOLAR_PATTERN = r"solar|pv|pvinverter|photovoltaic"
MIN_FLEET_SIZE = 3


def propose_channel(meter: DetectedMeter) -> str | None:
    """Return the channel that the name of `meter` indicates, or None."""
    return SOLAR if _matches_name(meter, SOLAR_PATTERN) else infer_category(meter.name)


def propose_unique_channel(meter: DetectedMeter, meters: list[DetectedMeter]) -> str | None:
    """Return the channel of `meter`, unless another of `meters` indicates it too.

    A submeter must cover its whole category.
    """
    channel = propose_channel(meter)
    return channel if list(map(propose_channel, meters)).count(channel) == 1 else None


def rank_mains_candidates(meters: list[DetectedMeter]) -> list[DetectedMeter]:
    """Sort `meters`, most probable mains first: by name, then device type, then energy."""

    def compute_sort_key(meter: DetectedMeter) -> tuple[bool, int, bool, float, float]:
        snapshot = meter.snapshot
        return (
            propose_channel(meter) is None,
            2 * _matches_name(meter, MAINS_PATTERN) + meter.is_grid_meter,
            not meter.missing_keys,
            snapshot.sum_values("mains", "register") or 0,
            abs(snapshot.sum_values("mains", "power") or 0),
        )

    return sorted(meters, key=compute_sort_key, reverse=True)


def merge_fleet(meters: list[DetectedMeter]) -> list[DetectedMeter]:
    """Replace the largest group of `mains` meters that differ in one topic level by one meter.

    That level becomes `{id}`. The group must have at least MIN_FLEET_SIZE meters.
    """
    fleets: dict[tuple[str, str], list[DetectedMeter]] = {}
    for meter in meters:
        levels = str(meter.keys["topic"]).split("/")
        if "mains" in levels and not meter.keys.keys() & {"availability", "export", "power"}:
            other_keys = repr(meter.keys | {"topic": ""})
            for index in range(len(levels)):
                topic = "/".join([*levels[:index], ID_PLACEHOLDER, *levels[index + 1 :]])
                fleets.setdefault((topic, other_keys), []).append(meter)
    (topic, _), members = max(fleets.items(), key=lambda item: len(item[1]), default=(("", ""), []))
    if len(members) < MIN_FLEET_SIZE:
        return meters
    first, member_ids = members[0], set(map(id, members))
    fleet = replace(
        first, name=f"{topic} ({len(members)} homes or more)", keys=first.keys | {"topic": topic}
    )
    return [fleet, *(meter for meter in meters if id(meter) not in member_ids)]


def is_fleet(meter: DetectedMeter) -> bool:
    """Return whether the topic of `meter` contains `{id}`."""
    return ID_PLACEHOLDER in str(meter.keys["topic"])


def _matches_name(meter: DetectedMeter, pattern: str) -> bool:
    return re.search(rf"\b({pattern})\b", " ".join(split_words(meter.name))) is not None
