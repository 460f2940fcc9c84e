import pytest
from pydantic import ValidationError

from tests.support.devices import meter_messages, simulate_grid
from tests.support.payloads import TWO_CLAMP_STATE, decode_readings

TOPIC = "zigbee2mqtt/clamps"
SETTINGS = {"preset": "zigbee2mqtt", "topic": TOPIC}


def decode_values(payload, channel="mains", **settings):
    readings = decode_readings(SETTINGS | settings, payload, channel=channel)
    return {f"{r.channel} {r.kind}": pytest.approx(r.value) for r in readings}


@pytest.mark.parametrize(
    ("flow", "power_w", "expected_kw"),
    [("consuming", 800, 0.8), ("producing", 800, -0.8), ("sign", -800, -0.8), (None, 800, 0.8)],
)
def test_energy_flow_gives_the_sign_of_the_power(flow, power_w, expected_kw):
    assert decode_values(TWO_CLAMP_STATE | {"energy_flow_a": flow, "power_a": power_w}) == {
        "mains register": 40,
        "mains power": expected_kw,
        "export register": 20,
        "export power": -expected_kw,
    }


def test_second_clamp_measures_solar_in_either_direction():
    assert decode_values(TWO_CLAMP_STATE, "solar", input=2) == {
        "solar register": 70,
        "solar power": 1.5,
    }


def test_overriding_value_disables_the_preset_sign():
    values = decode_values(TWO_CLAMP_STATE, kind="power", value="power_b")
    assert values == {"mains power": 1.5}


def test_unknown_input_is_an_error():
    with pytest.raises(ValidationError, match="`input` is 3; the preset zigbee2mqtt has 1, 2"):
        decode_values({}, input=3)


def test_three_phases_without_a_total_are_summed():
    assert decode_values({"energy_a": 1, "energy_b": 2, "energy_c": 4}) == {"mains register": 7}


def test_two_clamp_meter_gives_import_and_export():
    states = list(simulate_grid(period_s=60, days=1))
    payloads = [
        {
            "energy_a": round(40 + state.import_kwh, 2),
            "energy_produced_a": round(20 + state.export_kwh, 2),
            "energy_flow_a": "producing" if state.kw < 0 else "consuming",
            "power_a": round(abs(state.kw) * 1000),
        }
        for state in states
    ]
    messages = [(s.time_s, TOPIC, payload) for s, payload in zip(states, payloads, strict=True)]
    harness = meter_messages(SETTINGS, messages)
    totals = harness.get_total("mains"), harness.get_total("export")
    assert totals == pytest.approx((states[-1].import_kwh, states[-1].export_kwh), abs=0.05)
    assert harness.reasons == []


def test_phase_messages_do_not_replace_the_total():
    states, messages = list(simulate_grid(days=1, peak_kw=0)), []
    for state in states:
        messages.append((state.time_s, TOPIC, {"energy": 90 + state.import_kwh}))
        messages.append((state.time_s + 1, TOPIC, {"energy_a": 30 + state.import_kwh / 3}))
    harness = meter_messages(SETTINGS, messages, restarts=True)
    assert harness.get_total() == pytest.approx(states[-1].import_kwh)
    assert harness.reasons == []
