"""Import and export of a solar home, for each way in which a device can count them."""

import pytest

from loadlens.models.readings import DAY_S
from tests.support.devices import MIDNIGHT_S, meter_messages, simulate_grid
from tests.support.payloads import build_meter_plan

TASMOTA = {"preset": "tasmota", "topic": "tele/m/SENSOR"}


def build_tasmota_message(state, total_kwh, export_kwh):
    energy = {"Total": round(total_kwh, 3), "Power": [round(state.kw * 1000), 0, 0]}
    if export_kwh is not None:
        energy["ExportActive"] = [round(export_kwh, 3), 0, 0]
    return state.time_s, TASMOTA["topic"], {"Time": state.time_s, "ENERGY": energy}


def assert_totals(harness, state, tolerance_kwh=0.1):
    totals = harness.get_total("mains"), harness.get_total("export")
    assert totals == pytest.approx(
        (state.import_kwh, state.export_kwh), rel=0.002, abs=tolerance_kwh
    )


def assert_net_total(harness, state):
    net_kwh = harness.get_total("mains") - harness.get_total("export")
    assert net_kwh == pytest.approx(state.net_kwh, abs=0.05)
    assert_totals(harness, state, tolerance_kwh=0.05 * state.import_kwh)
    assert harness.reasons == []


@pytest.mark.parametrize("is_net", [True, False], ids=["default", "SetOption162"])
@pytest.mark.parametrize(
    ("grid_options", "start_kwh"),
    [
        ({}, 800),
        ({"period_s": 60}, 0.5),  # the total crosses zero
        ({"period_s": 3600}, -300),
        ({"other_phases_kw": 4.0}, 800),  # a net total that never decreases
    ],
)
def test_tasmota_total_gives_import_and_export(is_net, grid_options, start_kwh):
    states = list(simulate_grid(**grid_options))
    messages = [
        build_tasmota_message(
            state, start_kwh + (state.net_kwh if is_net else state.import_kwh), 9 + state.export_kwh
        )
        for state in states
    ]
    harness = meter_messages(TASMOTA, messages)
    assert_totals(harness, states[-1], tolerance_kwh=0.3)
    assert harness.reasons == []


@pytest.mark.parametrize("net_day", [0, 1, 2])
def test_setoption162_can_change_while_metering(net_day):
    states, messages, subtracted_kwh = list(simulate_grid()), [], 0.0
    for previous, state in zip([states[0], *states], states, strict=False):
        if (state.time_s - MIDNIGHT_S) // DAY_S == net_day:
            subtracted_kwh += state.export_kwh - previous.export_kwh
        total_kwh = 50 + state.import_kwh - subtracted_kwh
        messages.append(build_tasmota_message(state, total_kwh, state.export_kwh))
    harness = meter_messages(TASMOTA, messages, restarts=True)
    assert_totals(harness, states[-1], tolerance_kwh=0.3)
    assert harness.reasons == []


def test_net_total_survives_an_outage_and_redelivered_messages():
    states = list(simulate_grid())
    messages = [build_tasmota_message(s, 70 + s.net_kwh, s.export_kwh) for s in states]
    redelivered = [(messages[299][0], *message[1:]) for message in messages[200:300]]
    harness = meter_messages(TASMOTA, messages[:300] + redelivered + messages[560:])
    assert_totals(harness, states[-1])
    assert harness.reasons == []


def test_net_total_survives_a_reset_of_both_registers():
    states = list(simulate_grid())
    reset = states[288]
    messages = [build_tasmota_message(s, 70 + s.net_kwh, 40 + s.export_kwh) for s in states[:289]]
    messages += [
        build_tasmota_message(s, s.net_kwh - reset.net_kwh, s.export_kwh - reset.export_kwh)
        for s in states[289:]
    ]
    assert_totals(meter_messages(TASMOTA, messages), states[-1], tolerance_kwh=0.3)


@pytest.mark.parametrize("start_wh", [90_000, 1000, -90_000])
@pytest.mark.parametrize("topic", ["emon/tx", "emon/tx/E1"])
def test_emonhub_register_is_signed(topic, start_wh):
    states, messages = list(simulate_grid(period_s=60)), []
    for state in states:
        values = {"E1": round(start_wh + 1000 * state.net_kwh), "P1": round(1000 * state.kw)}
        if topic == "emon/tx":
            messages.append((state.time_s, topic, values | {"time": state.time_s}))
        else:
            messages += [(state.time_s, f"emon/tx/{name}", str(values[name])) for name in values]
    assert_net_total(meter_messages({"preset": "emonhub", "topic": topic}, messages), states[-1])


def test_signed_key_splits_a_described_register():
    states = list(simulate_grid())
    settings = {"topic": "t", "kind": "register", "unit": "kWh", "signed": True}
    messages = [(state.time_s, "t", f"{30 + state.net_kwh:.3f}") for state in states]
    assert_net_total(meter_messages(settings, messages), states[-1])


def test_disabling_export_removes_its_streams():
    plan = build_meter_plan({"preset": "emonhub", "topic": "emon/tx", "export": False})
    assert [stream.key for stream in plan.streams] == ["mains/register/", "mains/power/"]
    assert not plan.streams[0].signed


@pytest.mark.parametrize("export_kwh", [None, 0.0], ids=["absent", "stuck"])
@pytest.mark.parametrize("period_s", [60, 300])
def test_negative_power_identifies_a_net_total_without_export_register(period_s, export_kwh):
    states = list(simulate_grid(period_s))
    messages = [build_tasmota_message(s, 70 + s.net_kwh, export_kwh) for s in states]
    redelivered = [(messages[699][0], *message[1:]) for message in messages[400:700]]
    harness = meter_messages(TASMOTA, messages[:700] + redelivered + messages[700:], restarts=True)
    assert_net_total(harness, states[-1])


def test_described_net_register_with_power_on_another_topic():
    states, messages = list(simulate_grid(period_s=60)), []
    settings = {"topic": "e", "kind": "register", "unit": "kWh"}
    for state in states:
        messages.append((state.time_s, "p", f"{state.kw:.3f}"))
        messages.append((state.time_s, "e", f"{30 + state.net_kwh:.3f}"))
    harness = meter_messages(settings | {"power": {"topic": "p", "unit": "kW"}}, messages)
    assert_net_total(harness, states[-1])


@pytest.mark.parametrize(("period_s", "decimals"), [(300, 3), (60, 3), (60, 1)])
def test_register_without_power_is_net_after_three_decreases(period_s, decimals):
    states = list(simulate_grid(period_s))
    settings = {"preset": "esphome", "topic": "n/sensor/energy/state", "unit": "kWh"}
    messages = [(s.time_s, settings["topic"], f"{30 + s.net_kwh:.{decimals}f}") for s in states]
    harness = meter_messages(settings, messages)
    net_kwh = harness.get_total("mains") - harness.get_total("export")
    assert net_kwh == pytest.approx(states[-1].net_kwh, abs=0.01 * states[-1].import_kwh)
    assert len(harness.reasons) <= 3


def test_import_register_without_export_has_no_export_buckets():
    messages = [(s.time_s, "t", f"{30 + s.import_kwh:.3f}") for s in simulate_grid(days=1)]
    harness = meter_messages({"topic": "t", "kind": "register", "unit": "kWh"}, messages)
    assert harness.get_series("export") == []


@pytest.mark.parametrize("preset", ["tasmota", "emonhub"])
def test_roll_back_during_import_is_not_export(preset):
    states, messages = list(simulate_grid()), []
    for index, state in enumerate(states):
        total_kwh = 70 + state.net_kwh - 0.4 * (index >= 560)  # at night
        values = {"E1": round(1000 * total_kwh), "P1": round(1000 * state.kw)}
        is_tasmota = preset == "tasmota"
        message = build_tasmota_message(state, total_kwh, None)
        messages.append(message if is_tasmota else (state.time_s, "emon/tx", values))
    harness = meter_messages({"preset": preset, "topic": messages[0][1]}, messages)
    net_kwh = harness.get_total("mains") - harness.get_total("export")
    assert net_kwh == pytest.approx(states[-1].net_kwh, abs=0.1)


def test_frozen_net_register_is_replaced_by_the_power():
    states = list(simulate_grid(period_s=60, days=1))
    messages = [(s.time_s, "emon/tx", {"E1": 500, "P1": round(1000 * s.kw)}) for s in states]
    assert_totals(meter_messages({"preset": "emonhub", "topic": "emon/tx"}, messages), states[-1])


@pytest.mark.parametrize("period_s", [60, 300])
def test_unsigned_power_during_export_is_not_import(period_s):
    states, messages = list(simulate_grid(period_s)), []
    for state in states:
        values = {
            "Total_in": round(70 + state.import_kwh, 4),
            "Total_out": round(9 + state.export_kwh, 4),
            "Power_curr": round(1000 * abs(state.kw)),
        }
        messages.append((state.time_s, TASMOTA["topic"], {"Time": state.time_s, "SML": values}))
    harness = meter_messages(TASMOTA, messages)
    assert_totals(harness, states[-1])
    assert harness.reasons == []


def test_standby_draw_of_an_inverter_is_not_rejected():
    messages = [
        (MIDNIGHT_S + 300 * step, "emon/tx", {"E1": 5000 - step, "P1": -12}) for step in range(100)
    ]
    harness = meter_messages({"preset": "emonhub", "topic": "emon/tx"}, messages, "solar")
    assert (harness.get_total("solar"), harness.reasons) == (0, [])


def test_power_replaces_an_export_register_that_stays_zero():
    states, messages = list(simulate_grid(period_s=60, days=1)), []
    for state in states:
        energy = {"import": {"cumulative": 70 + state.import_kwh}, "export": {"cumulative": 0}}
        payload = {"electricitymeter": {"energy": energy, "power": {"value": state.kw}}}
        messages.append((state.time_s, "glow/1/SENSOR/electricitymeter", payload))
    assert_totals(meter_messages({"preset": "glow", "topic": "glow/1"}, messages), states[-1])
