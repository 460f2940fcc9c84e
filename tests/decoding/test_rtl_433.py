import random

import pytest

from tests.support.devices import meter_messages, simulate_grid
from tests.support.payloads import decode_readings

TOPIC = "rtl_433/attic/events"
SETTINGS = {"preset": "rtl_433", "topic": TOPIC, "where": {"id": 555}, "unit": "Wh", "scale": 10}
# The bit offsets of the count and the intervals, and the intervals' width and number.
FIELDS_BY_MODEL = {"IDM": (216, 248, 9, 47), "NETIDM": (256, 288, 14, 27)}


def build_events(model, count, ert_type, max_interval=40):
    """Encode a packet in the layout of `model`, and decode it in both layouts like rtl_433."""
    rng = random.Random(count)
    count_bit, _, width, length = FIELDS_BY_MODEL[model]
    intervals = "".join(f"{rng.randint(0, max_interval):0{width}b}" for _ in range(length))
    bits = ("0" * count_bit + f"{count:032b}" + intervals).ljust(720, "0")
    return [
        {
            "model": name,
            "ERTType": ert_type,
            "ERTSerialNumber": 555,
            "LastConsumptionCount": int(bits[count_bit : count_bit + 32], 2),
            "DifferentialConsumptionIntervals": [
                int(bits[start_bit + index * width :][:width], 2) for index in range(length)
            ],
        }
        for name, (count_bit, start_bit, width, length) in FIELDS_BY_MODEL.items()
    ]


@pytest.mark.parametrize(
    ("model", "ert_type", "max_interval"),
    [
        *((model, ert_type, 40) for model in FIELDS_BY_MODEL for ert_type in (7, 8)),
        ("IDM", 0x17, 0),
        ("IDM", 0x17, 511),
        ("NETIDM", 0x18, 0),
    ],
)
def test_only_the_event_with_the_right_layout_is_read(model, ert_type, max_interval):
    for count in range(700_000, 700_050):
        events = build_events(model, count, ert_type, max_interval)
        values = [reading.value for event in events for reading in decode_readings(SETTINGS, event)]
        assert values == [pytest.approx(count / 100)]


@pytest.mark.parametrize("where", [{"id": 555}, {"ERTSerialNumber": 555}])
def test_either_identifier_selects_the_meter(where):
    event = build_events("IDM", 1234, 7)[0]
    assert len(decode_readings(SETTINGS | {"where": where}, event)) == 1
    assert decode_readings(SETTINGS | {"where": where}, event | {"ERTSerialNumber": 556}) == []


@pytest.mark.parametrize("sends_scm", [False, True])
def test_all_packet_types_of_a_meter_give_one_total(sends_scm):
    states, messages = list(simulate_grid(days=1, peak_kw=0)), []
    for previous, state in zip([states[0], *states], states, strict=False):
        count, previous_count = (500_000 + int(100 * s.import_kwh) for s in (state, previous))
        if sends_scm:
            messages.append((state.time_s, TOPIC, {"id": 555, "consumption_data": count}))
        events = build_events("IDM", previous_count if sends_scm else count, 7)
        messages += [(state.time_s + 20, TOPIC, event) for event in events]
    harness = meter_messages(SETTINGS, messages)
    assert harness.get_total() == pytest.approx(states[-1].import_kwh, abs=0.02)
    assert harness.reasons == []
