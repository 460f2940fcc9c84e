"""Timeout alerts and alerts for invalid readings, from messages to the page and `status`."""

from math import pi, sin

import pytest
from click.testing import CliRunner

from loadlens.cli.main import main
from loadlens.models.readings import DAY_S, Arrival
from loadlens.pipeline.history_importer import open_history_importer
from loadlens.store import database, events, sites
from tests.support.installation import (
    FLEET_CONFIG,
    HOUR_S,
    MONDAY_S,
    NOW_S,
    OfflinePipeline,
    make_reading_message,
    write_config,
)
from tests.support.pages import serve_pages

HOME, BUILDING = '[[home]]\nid = "a"\n', '[[building]]\nid = "a"\n'


def format_meter(key, kind="power", site_id="a", extra_keys=""):
    """Return the config line of a meter that reads `make_reading_message`'s messages."""
    unit = {"power": ', unit = "kW"', "register": ', unit = "kWh"'}.get(kind, "")
    topic = f"homes/{site_id}/{key.split('.')[-1]}"
    keys = f'kind = "{kind}", value = "kwh", time = "time"{unit}{extra_keys}'
    return f'{key} = {{ topic = "{topic}", {keys} }}\n'


def send_readings(pipeline, duration_s, step_s=300, site_id="a", **value_functions):
    """Send live readings for `duration_s`. Each function maps uptime to a value, or to None."""
    for _ in range(int(duration_s // step_s)):
        uptime_s = pipeline.steady_s + step_s
        messages = [
            make_reading_message(site_id, NOW_S + uptime_s, value, channel)
            for channel, get_value in value_functions.items()
            if (value := get_value(uptime_s)) is not None
        ]
        pipeline.ingest_messages(messages, after_s=step_s)


def get_open_alerts(pipeline, site_id="a"):
    site = sites.find_site_by_id(pipeline.db, site_id)
    alerts = events.read_open_alerts(pipeline.db, site.key) if site else ()
    return {(alert.kind, alert.subject): alert.message for alert in alerts}


def get_alert_states(pipeline):
    return [(*key[1:3], fields["active"]) for key, fields in pipeline.read_points("alert").items()]


def run_status(pipeline):
    return CliRunner().invoke(main, ["status", "--config", str(pipeline.config_path)]).output


def get_base_kw(uptime_s):
    return 0.3 + uptime_s % 7 / 100


@pytest.mark.parametrize(("channel", "timeout_hours"), [("mains", 2), ("solar", 24)])
def test_meter_that_never_reports_raises_an_alert_with_its_topic(tmp_path, channel, timeout_hours):
    config = HOME + "".join(map(format_meter, ("mains", "solar", "submeters.tv")))
    pipeline = OfflinePipeline(write_config(tmp_path, config))
    working = {name: get_base_kw for name in ("mains", "solar", "tv") if name != channel}
    with serve_pages(pipeline.config) as server:
        send_readings(pipeline, 900, **working)
        assert f"Waiting for {channel}" in server.get().text
        send_readings(pipeline, timeout_hours * HOUR_S - 1200, **working)
        assert get_open_alerts(pipeline) == {}
        pipeline.restart()
        send_readings(pipeline, 1200, **working)
        page, site_list = server.get().text, server.get("sites").text

    message = f"{channel} has never sent a reading on homes/a/{channel}"
    assert list(get_open_alerts(pipeline)) == [("silent", channel)]
    assert message in page
    assert "figures are due" not in page
    assert "1 needs attention" in site_list
    assert f"ALERT {message}" in run_status(pipeline)
    send_readings(pipeline, 300, **{channel: get_base_kw})
    assert get_alert_states(pipeline) == [("silent", channel, True), ("silent", channel, False)]


def test_waiting_page_does_not_promise_a_time_that_has_passed(tmp_path):
    pipeline = OfflinePipeline(write_config(tmp_path))
    pipeline.ingest_messages([make_reading_message("a", MONDAY_S + 600, 1.0)])
    pipeline.ingest_messages(after_s=1.5 * HOUR_S)
    with serve_pages(pipeline.config) as server:
        assert "No figures yet The readings so far do not fill an hour." in server.get().text


@pytest.mark.parametrize("has_import", [False, True])
def test_site_without_any_reading_raises_an_alert(tmp_path, has_import):
    config = BUILDING + format_meter("variables.main", "register")
    pipeline = OfflinePipeline(write_config(tmp_path, config))
    if has_import:
        with open_history_importer(pipeline.config) as importer:
            importer.add_records("a", {MONDAY_S: {"main": 1.0}}, {})
    send_readings(pipeline, 1.5 * HOUR_S)
    assert get_open_alerts(pipeline) == {}
    send_readings(pipeline, HOUR_S)
    assert "homes/a/main" in get_open_alerts(pipeline)["silent", "main"]
    pipeline.restart()
    send_readings(pipeline, 300, main=get_base_kw)
    assert get_alert_states(pipeline) == [("silent", "main", True), ("silent", "main", False)]


def test_meter_added_to_the_config_gets_its_full_timeout(tmp_path):
    pipeline = OfflinePipeline(write_config(tmp_path, HOME + format_meter("mains")))
    send_readings(pipeline, 2 * DAY_S, 900, mains=get_base_kw)
    write_config(tmp_path, HOME + format_meter("mains") + format_meter("solar"))
    pipeline.restart()
    send_readings(pipeline, 23 * HOUR_S, 900, mains=get_base_kw)
    assert get_open_alerts(pipeline) == {}
    send_readings(pipeline, 2 * HOUR_S, 900, mains=get_base_kw)
    assert list(get_open_alerts(pipeline)) == [("silent", "solar")]


def test_phase_that_never_reports_is_named(tmp_path):
    mains = format_meter("mains").replace('"homes/a/mains"', '["homes/a/l1", "homes/a/l2"]')
    pipeline = OfflinePipeline(write_config(tmp_path, HOME + mains))
    send_readings(pipeline, 25 * HOUR_S, 900, l1=get_base_kw)
    assert "never sent a reading on homes/a/l2." in get_open_alerts(pipeline)["silent", "mains"]


def test_fleet_meter_is_optional_once_any_site_reports_it(tmp_path):
    config = FLEET_CONFIG.replace('"{id}"', '"north-{id}"') + format_meter("solar", site_id="{id}")
    pipeline = OfflinePipeline(write_config(tmp_path, config))
    send_readings(pipeline, 25 * HOUR_S, 900, mains=lambda uptime_s: uptime_s / HOUR_S)
    assert "on homes/a/solar." in get_open_alerts(pipeline, "north-a")["silent", "solar"]
    send_readings(pipeline, 900, 900, "b", solar=get_base_kw)
    pipeline.restart()
    send_readings(pipeline, 900, 900, mains=lambda uptime_s: uptime_s / HOUR_S)
    assert get_open_alerts(pipeline, "north-a") == {}


def test_timeout_alert_shows_only_the_last_reading_in_the_site_zone(tmp_path):
    pipeline = OfflinePipeline(write_config(tmp_path))
    pipeline.ingest_messages(make_reading_message("a", MONDAY_S + 600 * i, i) for i in range(4))
    pipeline.ingest_messages(after_s=3 * HOUR_S)
    with serve_pages(pipeline.config) as server:
        alert = server.get().find_elements("article")[0].text

    assert "Since Mon 1 Jan 2024, 00:30" in alert
    assert "on homes/a/mains since Mon 1 Jan 2024, 00:30 (Europe/Berlin)" in alert
    assert "last reading 2024-01-01T00:30:00+01:00" in run_status(pipeline)


def test_timeout_follows_a_shorter_period(tmp_path):
    pipeline = OfflinePipeline(write_config(tmp_path))
    send_readings(pipeline, 5 * DAY_S, DAY_S, mains=lambda uptime_s: uptime_s / HOUR_S)
    send_readings(pipeline, HOUR_S, 60, mains=lambda uptime_s: uptime_s / HOUR_S)
    send_readings(pipeline, 2.1 * HOUR_S)
    assert list(get_open_alerts(pipeline)) == [("silent", "mains")]


def test_timeout_follows_a_longer_period_after_one_alert(tmp_path):
    pipeline = OfflinePipeline(write_config(tmp_path))
    send_readings(pipeline, HOUR_S, 60, mains=lambda uptime_s: uptime_s / HOUR_S)
    send_readings(
        pipeline, 3 * DAY_S, 900, mains=lambda s: None if s % (6 * HOUR_S) else s / HOUR_S
    )
    assert get_alert_states(pipeline) == [("silent", "mains", True), ("silent", "mains", False)]


@pytest.mark.parametrize("is_alive", [False, True])
def test_old_backlog_raises_an_alert_unless_live_readings_follow(tmp_path, monkeypatch, is_alive):
    pipeline = OfflinePipeline(write_config(tmp_path))
    send_readings(pipeline, HOUR_S, mains=lambda uptime_s: uptime_s / HOUR_S)
    pipeline.restart()
    later_s = NOW_S + 10 * DAY_S
    arrival = Arrival(later_s + HOUR_S, HOUR_S, backlog=True)
    backlog = [
        (*make_reading_message("a", NOW_S + offset_s, offset_s / HOUR_S), 0, False, arrival)
        for offset_s in range(HOUR_S + 300, DAY_S, 300)
    ]
    with database.write_transaction(pipeline.db):
        pipeline.processor.process_batch(backlog, *arrival[:2])
    for module in ("tests.support.installation", __name__):
        monkeypatch.setattr(f"{module}.NOW_S", later_s)
    send_readings(pipeline, 300)
    send_readings(
        pipeline, 900, mains=lambda uptime_s: 240 + uptime_s / HOUR_S if is_alive else None
    )
    assert get_alert_states(pipeline) == ([] if is_alive else [("silent", "mains", True)])


@pytest.mark.parametrize("kind", ["power", "register"])
def test_building_inverter_raises_no_alert_at_night(tmp_path, kind):
    config = BUILDING + format_meter("variables.main") + format_meter("variables.pv", kind)
    pipeline = OfflinePipeline(write_config(tmp_path, config))
    total_kwh = [100.0]

    def get_inverter_value(uptime_s):
        if uptime_s % DAY_S >= 10 * HOUR_S:
            return None
        kw = 20 * sin(pi * (uptime_s % DAY_S) / (10 * HOUR_S)) ** 2
        total_kwh[0] += kw / 12
        return kw if kind == "power" else total_kwh[0]

    send_readings(pipeline, 2 * DAY_S, main=get_base_kw, pv=get_inverter_value)
    assert get_alert_states(pipeline) == []


@pytest.mark.parametrize(
    ("entry", "key", "kind", "value_by_hour"),
    [
        (BUILDING, "variables.x", "state", {6: "on", 18: "off", 30: "on", 42: "off", 102: "on"}),
        (BUILDING, "variables.x", "gauge", {1: 21.0, 90: 19.5}),
        (HOME, "battery", "power", {1: 2.0, 1.25: 1.4, 1.5: 0.6, 1.75: 0.0, 100: 1.0}),
    ],
    ids=["fan status", "set point", "idle battery"],
)
def test_meter_that_reports_on_change_raises_no_alert(tmp_path, entry, key, kind, value_by_hour):
    main_meter = format_meter("mains" if entry == HOME else "variables.mains")
    pipeline = OfflinePipeline(write_config(tmp_path, entry + main_meter + format_meter(key, kind)))
    changes = {key.split(".")[-1]: lambda uptime_s: value_by_hour.get(uptime_s / HOUR_S)}
    send_readings(pipeline, 5 * DAY_S, 900, mains=get_base_kw, **changes)
    assert get_alert_states(pipeline) == []


@pytest.mark.parametrize(("kind", "value"), [("gauge", 21.5), ("state", "on"), ("power", 4.0)])
def test_periodic_meter_with_a_constant_value_times_out(tmp_path, kind, value):
    pipeline = OfflinePipeline(write_config(tmp_path, BUILDING + format_meter("variables.x", kind)))
    send_readings(pipeline, 2 * HOUR_S, x=lambda _: value)
    send_readings(pipeline, 2.1 * HOUR_S)
    assert get_alert_states(pipeline) == [("silent", "x", True)]


@pytest.mark.parametrize(
    ("base_kw", "load_kw", "load_s"),
    [(0.08, 27, 600), (5, 60, 12 * HOUR_S), (0.1, 45, 10 * HOUR_S)],
)
def test_real_load_raises_no_alert(tmp_path, base_kw, load_kw, load_s):
    pipeline = OfflinePipeline(write_config(tmp_path, HOME + format_meter("mains")))

    def get_kw(uptime_s):
        is_running = (uptime_s - 3 * HOUR_S) % DAY_S < load_s
        return (load_kw if is_running else base_kw) * (1 + uptime_s % 7 / 1000)

    send_readings(pipeline, 1.5 * DAY_S, 60, mains=get_kw)
    assert get_alert_states(pipeline) == []


def test_rejected_readings_raise_one_alert_until_the_meter_recovers(tmp_path):
    config = HOME + format_meter("mains", extra_keys=", max_kw = 20")
    pipeline = OfflinePipeline(write_config(tmp_path, config))
    send_readings(pipeline, 2 * HOUR_S, 60, mains=get_base_kw)
    send_readings(pipeline, 1200, 60, mains=lambda _: 900)
    pipeline.restart()
    send_readings(pipeline, HOUR_S, 60, mains=get_base_kw)
    message = get_open_alerts(pipeline)["invalid", "mains"]
    with serve_pages(pipeline.config) as server:
        assert message in server.get().text
    assert "mains has energy missing" in message
    assert f"ALERT {message}" in run_status(pipeline)
    send_readings(pipeline, 3 * HOUR_S, 60, mains=get_base_kw)
    assert get_alert_states(pipeline) == [("invalid", "mains", True), ("invalid", "mains", False)]


@pytest.mark.parametrize(("glitch_period_s", "expected_alerts"), [(5 * HOUR_S, 0), (300, 1)])
def test_bridged_glitches_raise_an_alert_only_if_frequent(
    tmp_path, glitch_period_s, expected_alerts
):
    pipeline = OfflinePipeline(write_config(tmp_path, HOME + format_meter("mains")))
    send_readings(pipeline, 8 * HOUR_S, 60, mains=lambda s: 0.5 if s % glitch_period_s else 65.535)
    assert pipeline.count_rejections_by_reason("a")["error_code"]
    assert len(get_alert_states(pipeline)) == expected_alerts


def test_frozen_register_raises_one_alert_until_it_moves(tmp_path):
    power_keys = ', power = { topic = "homes/a/power", unit = "kW" }'
    config = HOME + format_meter("mains", "register", extra_keys=power_keys)
    pipeline = OfflinePipeline(write_config(tmp_path, config))
    send_readings(pipeline, 2 * HOUR_S, mains=lambda s: s / HOUR_S, power=lambda _: 1.0)
    for kw in (1.0, 0.01, 1.0):  # at the low load, the register does not contradict the power
        send_readings(pipeline, 9 * HOUR_S, mains=lambda _: 2.0, power=lambda _, kw=kw: kw)
        assert get_alert_states(pipeline) == [("invalid", "mains", True)]
    assert "has an invalid register" in get_open_alerts(pipeline)["invalid", "mains"]
    send_readings(pipeline, 4 * HOUR_S, mains=lambda s: s / HOUR_S - 27, power=lambda _: 1.0)
    assert get_alert_states(pipeline) == [("invalid", "mains", True), ("invalid", "mains", False)]


def test_accept_leaves_meter_alerts_open_and_removing_the_meter_closes_them(tmp_path):
    other_meter = format_meter("variables.air", "gauge")
    config = BUILDING + other_meter + format_meter("variables.main", extra_keys=", max_kw = 20")
    pipeline = OfflinePipeline(write_config(tmp_path, config))
    for duration_s, kw in ((HOUR_S, 5), (HOUR_S, 900), (3 * HOUR_S, 5), (HOUR_S, 900)):
        send_readings(pipeline, duration_s, 60, air=get_base_kw, main=lambda _, kw=kw: kw)
    with open_history_importer(pipeline.config) as importer:
        assert importer.accept_alerts("a") == []
    assert [state[2] for state in get_alert_states(pipeline)] == [True, False, True]
    write_config(tmp_path, BUILDING + other_meter)
    pipeline.restart()
    assert get_open_alerts(pipeline) == {}
