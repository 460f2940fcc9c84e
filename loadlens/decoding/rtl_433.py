"""Parser for rtl_433 events.

rtl_433 decodes each ERT interval packet twice, as IDM and as NETIDM, because both layouts have the
same header and checksum. One of the two events is therefore read at the wrong offsets.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from loadlens.decoding.formats import parse_json_batch

NET_METER_ERT_TYPE = 8
PACKET_BITS = 720
MIN_ROUGHNESS_RATIO = 3


class IntervalLayout(NamedTuple):
    """The position of `DifferentialConsumptionIntervals` in a packet."""

    start_bit: int
    width_bits: int
    interval_count: int
    shared_indices: range  # the intervals whose bits both layouts report


LAYOUTS = {
    "IDM": IntervalLayout(248, 9, 47, range(5, 46)),
    "NETIDM": IntervalLayout(288, 14, 27, range(27)),
}


def parse_rtl_433(payload: bytes) -> Sequence[Any]:
    """Parse the JSON events in `payload`, omitting those decoded with the wrong layout.

    `id` defaults to `ERTSerialNumber`, the only identifier of interval packets before 25.02.
    """
    events = []
    for event in parse_json_batch(payload):
        if type(event) is dict:
            if "ERTSerialNumber" in event:
                event.setdefault("id", event["ERTSerialNumber"])
            model = event.get("model")
            if model in ("IDM", "NETIDM") and model != _detect_layout(event):
                continue
        events.append(event)
    return events


def _detect_layout(event: dict[str, Any]) -> str:
    """Return the layout in which the intervals are clearly smoother, else that of the ERT type."""
    layout, intervals = LAYOUTS[event["model"]], event.get("DifferentialConsumptionIntervals")
    if (
        type(intervals) is list
        and len(intervals) == layout.interval_count
        and all(type(value) is int and 0 <= value < 1 << layout.width_bits for value in intervals)
    ):
        packet = sum(value << _get_shift(layout, index) for index, value in enumerate(intervals))
        (low, smoother_model), (high, _) = sorted(
            (_compute_roughness(packet, candidate), model) for model, candidate in LAYOUTS.items()
        )
        if high > MIN_ROUGHNESS_RATIO * low:
            return smoother_model
    ert_type = event.get("ERTType")
    return "NETIDM" if type(ert_type) is int and ert_type & 0xF == NET_METER_ERT_TYPE else "IDM"


def _get_shift(layout: IntervalLayout, index: int) -> int:
    return PACKET_BITS - layout.start_bit - layout.width_bits * (index + 1)


def _compute_roughness(packet: int, layout: IntervalLayout) -> float:
    """Return the mean change between consecutive intervals, as a fraction of their range."""
    modulus = 1 << layout.width_bits
    values = [(packet >> _get_shift(layout, index)) % modulus for index in layout.shared_indices]
    changes = [min((b - a) % modulus, (a - b) % modulus) for a, b in pairwise(values)]
    return sum(changes) / len(changes) / modulus
