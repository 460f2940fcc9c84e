import pytest
from structlog.testing import capture_logs

from loadlens.errors import InputError
from loadlens.pipeline.result_writer import ResultWriter
from loadlens.store import events, sites
from tests.support.installation import (
    FLEET_CONFIG,
    HOUR_S,
    MONDAY_S,
    OfflinePipeline,
    make_constant_load_messages,
    make_reading_message,
    write_config,
)

HOME_WITHOUT_TIMESTAMPS = """
[[home]]
id = "flat"
mains = { topic = "flat", kind = "interval", period = "1m", unit = "kWh" }
"""
OFFICE = """
[[building]]
id = "office"
[building.variables]
e = { topic = "homes/office/e", kind = "register", unit = "kWh", value = "kwh", time = "time" }
fan = { topic = "homes/office/fan", kind = "power", unit = "W", value = "kwh", time = "time" }
air = { topic = "homes/office/air", kind = "gauge", value = "kwh", time = "time" }
mode = { topic = "homes/office/mode", kind = "state", value = "kwh", time = "time" }
"""
TWO_REGISTERS = """
[[building]]
id = "office"
[building.variables]
e = { topic = "homes/office/e", kind = "register", unit = "kWh", value = "kwh", time = "time" }
heat = {topic = "homes/office/heat", kind = "register", unit = "kWh", value = "kwh", time = "time"}
"""


@pytest.fixture
def fleet(tmp_path):
    return OfflinePipeline(write_config(tmp_path))


def sum_kwh_by_site(pipeline):
    totals = {}
    for (site, *_), fields in pipeline.read_points("energy_hourly").items():
        totals[site] = totals.get(site, 0) + fields["kwh"]
    return totals


def test_fleet_sites_have_independent_clocks(fleet):
    years_later_s = MONDAY_S + 700 * 24 * HOUR_S
    reading_count = fleet.ingest_messages(
        make_constant_load_messages("a", 3)
        + make_constant_load_messages("b", 2, years_later_s, kw=0.5)
    )
    assert reading_count == 9
    assert fleet.read_points("energy_hourly") == {
        (site, "mains", start_s + hour * HOUR_S): {"kwh": kwh, "coverage": 1, "estimated": False}
        for site, start_s, hours, kwh in (("a", MONDAY_S, 3, 1), ("b", years_later_s, 2, 0.5))
        for hour in range(hours)
    }


def test_hour_closes_after_grace_period_across_a_restart(fleet):
    fleet.ingest_messages(make_constant_load_messages("a", 1)[:-1])
    fleet.ingest_messages(after_s=240)
    assert sum_kwh_by_site(fleet) == {}
    fleet.restart()
    fleet.ingest_messages(after_s=70)
    assert sum_kwh_by_site(fleet) == {"a": 1}


def test_invalid_payload_is_counted_by_reason_and_logged_once(fleet):
    invalid_messages = [
        ("homes/a/mains", payload) for payload in (b"{", b"\xff", b"[" * 9999, b"1" * 300_000)
    ]
    with capture_logs() as logs:
        fleet.ingest_messages(
            invalid_messages + make_constant_load_messages("a", 2) + invalid_messages
        )
        fleet.ingest_messages(invalid_messages)
    counts = fleet.count_rejections_by_reason("a")
    assert sum(counts.values()) == 12
    assert counts["too_large"] == 3
    assert sorted(log["reason"] for log in logs) == sorted(counts)
    assert sum_kwh_by_site(fleet) == {"a": 2}


def test_write_error_is_counted_and_isolated_to_its_site(fleet, monkeypatch):
    write_hourly_buckets = ResultWriter.write_hourly_buckets

    def fail_for_site_a(writer, site, *rest):
        if site.id == "a":
            raise ArithmeticError
        return write_hourly_buckets(writer, site, *rest)

    messages = make_constant_load_messages("a", 6)
    fleet.ingest_messages(messages[:2])
    with monkeypatch.context() as patch:
        patch.setattr(ResultWriter, "write_hourly_buckets", fail_for_site_a)
        fleet.ingest_messages(messages[2:4] + make_constant_load_messages("b", 2))
    fleet.ingest_messages(messages[4:])
    assert fleet.count_rejections_by_reason("a") == {"internal_error": 1}
    assert sum_kwh_by_site(fleet) == pytest.approx({"a": 6, "b": 2})


def test_invalid_and_excess_sites_are_rejected_individually(tmp_path):
    fleet = OfflinePipeline(write_config(tmp_path, top_level_keys="max_sites = 2"))
    for home in ("a", "x" * 129, "b\\", "c\n", "", "'); DROP TABLE site; --", "third"):
        fleet.ingest_messages(make_constant_load_messages(home, 1))
    assert sum_kwh_by_site(fleet) == {"a": 1, "'); DROP TABLE site; --": 1}
    assert fleet.count_rejections_by_reason("") == {"bad_id": 12, "too_many_sites": 3}


def test_explicit_entry_takes_precedence_over_fleet(tmp_path):
    explicit_entry = FLEET_CONFIG.replace("{id}", "a").replace('"kWh"', '"Wh"')
    pipeline = OfflinePipeline(write_config(tmp_path, FLEET_CONFIG + explicit_entry))
    pipeline.ingest_messages(
        make_constant_load_messages("a", 1) + make_constant_load_messages("b", 1)
    )
    assert sum_kwh_by_site(pipeline) == pytest.approx({"a": 0.001, "b": 1})
    assert pipeline.count_rejections_by_reason("") == {}


def test_site_id_of_another_fleet_is_rejected(tmp_path):
    pipeline = OfflinePipeline(
        write_config(tmp_path, FLEET_CONFIG + FLEET_CONFIG.replace("homes/", "flats/"))
    )
    pipeline.ingest_messages(make_constant_load_messages("a", 1))
    pipeline.restart()
    pipeline.ingest_messages(
        [("flats/a/mains", make_reading_message("a", MONDAY_S + 2 * HOUR_S, 7)[1])]
    )
    assert pipeline.count_rejections_by_reason("") == {"id_taken": 1}


def test_a_redelivered_reading_without_a_timestamp_counts_once(tmp_path):
    pipeline = OfflinePipeline(write_config(tmp_path, HOME_WITHOUT_TIMESTAMPS))
    assert pipeline.ingest_messages([("flat", b"0.01", 7, False)], after_s=60) == 1
    pipeline.restart()
    redelivered_messages = [("flat", b"0.01", 7, True), ("flat", b"0.01", 8, True)]
    assert pipeline.ingest_messages(redelivered_messages, after_s=60) == 1
    pipeline.ingest_messages(after_s=3 * HOUR_S)
    assert sum_kwh_by_site(pipeline) == pytest.approx({"flat": 0.02})


def test_meter_timeout_opens_one_alert_and_next_reading_closes_it(fleet):
    fleet.ingest_messages(
        [make_reading_message("a", MONDAY_S + minute * 60, minute / 60) for minute in range(61)]
    )
    fleet.ingest_messages(after_s=1.9 * HOUR_S)
    assert fleet.read_points("alert") == {}
    fleet.ingest_messages(after_s=0.2 * HOUR_S)
    fleet.restart()
    fleet.ingest_messages(after_s=HOUR_S)
    fleet.ingest_messages(
        [make_reading_message("a", MONDAY_S + 5 * HOUR_S, 5)], after_s=0.9 * HOUR_S
    )
    assert {key: fields["active"] for key, fields in fleet.read_points("alert").items()} == {
        ("a", "silent", "mains", MONDAY_S + 3 * HOUR_S): True,
        ("a", "silent", "mains", MONDAY_S + 5 * HOUR_S): False,
    }


def test_building_readings_are_aggregated_to_quarter_hour_records(tmp_path):
    pipeline = OfflinePipeline(write_config(tmp_path, OFFICE))
    pipeline.ingest_messages(
        make_reading_message("office", MONDAY_S + minute * 60, value, variable)
        for minute in range(25)
        for variable, value in {"e": minute / 5, "fan": 800, "air": 21.5, "mode": "heat"}.items()
    )
    record = {"e": 3, "fan": 0.8, "air": 21.5, "mode": "heat"}
    assert pipeline.read_points("building_record") == {("office", MONDAY_S): pytest.approx(record)}


def test_timezone_change_regroups_stored_hours(fleet):
    fleet.ingest_messages(make_constant_load_messages("a", 200))
    before = fleet.read_points("energy_hourly")
    text = fleet.config_path.read_text()
    fleet.config_path.write_text(text.replace("Europe/Berlin", "America/Denver"))
    fleet.restart()
    fleet.run_pending_jobs()
    assert fleet.read_points("energy_hourly") == before
    assert {key[-1] for key in fleet.read_points("appliance_week")} == {
        MONDAY_S + hours * HOUR_S for hours in (8 - 168, 8)
    }
    fleet.config_path.write_text(text.replace("Europe/Berlin", "Asia/Kolkata"))
    with pytest.raises(InputError, match="timezone"):
        fleet.restart()
    assert sites.find_site_by_id(fleet.db, "a").timezone == "America/Denver"


def get_alert_states(pipeline):
    return [(key[2], fields["active"]) for key, fields in pipeline.read_points("alert").items()]


def test_buffered_reading_closes_timeout_alert(fleet):
    fleet.ingest_messages(
        [make_reading_message("a", MONDAY_S + minute * 60, minute / 60) for minute in range(61)]
    )
    fleet.ingest_messages(after_s=3 * HOUR_S)
    fleet.ingest_messages([make_reading_message("a", MONDAY_S + HOUR_S + 60, 1.01)])
    assert get_alert_states(fleet) == [("mains", True), ("mains", False)]


def build_quarter_hour_messages(variable, start_index, end_index):
    return [
        make_reading_message("office", MONDAY_S + step * 900, step, variable)
        for step in range(start_index, end_index)
    ]


def test_meter_uploading_history_times_out_only_after_it_stops(tmp_path):
    pipeline = OfflinePipeline(write_config(tmp_path, TWO_REGISTERS))
    pipeline.ingest_messages(
        build_quarter_hour_messages("e", 0, 96) + build_quarter_hour_messages("heat", 0, 20)
    )
    pipeline.ingest_messages(build_quarter_hour_messages("heat", 20, 40), after_s=10)
    assert get_alert_states(pipeline) == []
    pipeline.ingest_messages(after_s=10)
    assert get_alert_states(pipeline) == [("heat", True)]


def test_meter_times_out_while_other_meters_of_the_site_report(tmp_path):
    pipeline = OfflinePipeline(write_config(tmp_path, TWO_REGISTERS))
    pipeline.ingest_messages(build_quarter_hour_messages("heat", 0, 1))
    for message in build_quarter_hour_messages("e", 0, 10):
        pipeline.ingest_messages([message])
    assert list(pipeline.read_points("alert")) == [
        ("office", "silent", "heat", MONDAY_S + 2 * HOUR_S)
    ]


@pytest.mark.parametrize(
    ("entry", "expected_open"),
    [(TWO_REGISTERS.replace("heat =", "gas ="), ["e"]), (HOME_WITHOUT_TIMESTAMPS, [])],
)
def test_timeout_alert_closes_when_meter_is_removed_from_config(tmp_path, entry, expected_open):
    pipeline = OfflinePipeline(write_config(tmp_path, TWO_REGISTERS))
    pipeline.ingest_messages(
        build_quarter_hour_messages("e", 0, 4) + build_quarter_hour_messages("heat", 0, 4)
    )
    pipeline.ingest_messages(after_s=3 * HOUR_S)
    assert len(events.read_open_alerts(pipeline.db, 1)) == 2
    write_config(tmp_path, entry)
    pipeline.restart()
    assert [alert.subject for alert in events.read_open_alerts(pipeline.db, 1)] == expected_open


@pytest.mark.parametrize(
    "meter_settings",
    ['kind = "power", unit = "kW"', 'kind = "interval", period = "15m", unit = "kWh"'],
)
def test_building_power_and_interval_variables_keep_their_sign(tmp_path, meter_settings):
    entry = f"""
[[building]]
id = "office"
variables.net = {{ topic = "homes/office/net", value = "kwh", time = "time", {meter_settings} }}
"""
    values = [2.0, 1.0, -0.5, -1.5, 0.5]
    pipeline = OfflinePipeline(write_config(tmp_path, entry))
    pipeline.ingest_messages(
        make_reading_message("office", MONDAY_S + index * 900, value, "net")
        for index, value in enumerate([*values, 0.5, 0.5])
    )
    records = pipeline.read_points("building_record")
    actual = [records["office", MONDAY_S + index * 900]["net"] for index in range(len(values))]
    assert actual == pytest.approx(values)
