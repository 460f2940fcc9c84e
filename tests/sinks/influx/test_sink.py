import pytest

from loadlens.sinks.influx.sink import LINES_PER_WRITE
from loadlens.store import outbox
from tests.support.http import StubResponse, serve_posts
from tests.support.installation import (
    FLEET_CONFIG,
    HOUR_S,
    MONDAY_S,
    OfflinePipeline,
    flush_outbox,
    make_constant_load_messages,
    make_reading_message,
    read_influxdb_points,
    write_config,
)

HOURLY_MEASUREMENTS = (
    "energy_hourly",
    "appliance_energy",
    "appliance_energy_live",
    "appliance_week",
    "home_week",
)


def test_site_ids_with_special_characters_round_trip(tmp_path, influxdb):
    pipeline = OfflinePipeline(write_config(tmp_path, influxdb=influxdb))
    for home in ('a b,c=d "e"', "Küche €", "x kwh=9 1"):
        pipeline.ingest_messages(make_constant_load_messages(home, 170))
    flush_outbox(pipeline)
    for measurement in HOURLY_MEASUREMENTS:
        assert (
            read_influxdb_points(influxdb, measurement) == pipeline.read_points(measurement) != {}
        )


def test_new_database_receives_all_stored_results(tmp_path, influxdb):
    pipeline = OfflinePipeline(write_config(tmp_path))
    pipeline.ingest_messages(make_constant_load_messages("a", 400))
    pipeline.run_pending_jobs()
    write_config(tmp_path, influxdb=influxdb)
    pipeline.restart()
    flush_outbox(pipeline)
    for measurement in HOURLY_MEASUREMENTS:
        assert (
            read_influxdb_points(influxdb, measurement) == pipeline.read_points(measurement) != {}
        )


@pytest.mark.parametrize(("amendments", "point_count"), [("overwrite", 4), ("append", 6)])
def test_last_point_of_an_hour_has_the_amended_value(tmp_path, influxdb, amendments, point_count):
    config = write_config(tmp_path, influxdb=influxdb, influxdb_keys=f'amendments = "{amendments}"')
    pipeline = OfflinePipeline(config)
    messages = make_constant_load_messages("a", 4)
    for batch in (
        messages[:2] + messages[3:],
        [make_reading_message("a", MONDAY_S + 2 * HOUR_S, 101.5)],
    ):
        pipeline.ingest_messages(batch)
        flush_outbox(pipeline)
    time_range = f"time >= {MONDAY_S}s AND time < {MONDAY_S + 4 * HOUR_S}s"
    rows = influxdb.query(
        f"SELECT last(kwh) FROM energy_hourly WHERE {time_range} GROUP BY time(1h)"
    )
    assert [row["last"] for row in rows] == [1, 0.5, 1.5, 1]
    assert influxdb.query("SELECT count(kwh) FROM energy_hourly")[0]["count"] == point_count


def test_daily_detail_writes_one_point_per_home_and_day(tmp_path, influxdb):
    pipeline = OfflinePipeline(
        write_config(tmp_path, influxdb=influxdb, influxdb_keys='detail = "daily"')
    )
    pipeline.ingest_messages(make_constant_load_messages("a", 8 * 24 + 5))
    flush_outbox(pipeline)
    names = {row["name"] for row in influxdb.query("SHOW MEASUREMENTS")}
    assert names == {"energy_daily", "appliance_energy_daily", "home_week"}
    assert read_influxdb_points(influxdb, "energy_daily") == {
        ("a", MONDAY_S + day * 24 * HOUR_S): {"mains": 24, "hours_covered": 24} for day in range(8)
    }
    days = read_influxdb_points(influxdb, "appliance_energy_daily").values()
    assert [sum(day.values()) for day in days] == pytest.approx([24] * 7)


def test_day_with_missing_last_hours_is_written_with_the_next_hour(tmp_path, influxdb):
    entry = FLEET_CONFIG.replace('"register"', '"interval", period = "1h"')
    pipeline = OfflinePipeline(
        write_config(tmp_path, entry, influxdb=influxdb, influxdb_keys='detail = "daily"')
    )
    pipeline.ingest_messages(
        make_reading_message("a", MONDAY_S + hour * HOUR_S, 1) for hour in range(20)
    )
    for elapsed_s, hours in ((HOUR_S, ()), (0, (25, 26))):
        pipeline.ingest_messages(
            [make_reading_message("a", MONDAY_S + hour * HOUR_S, 1) for hour in hours], elapsed_s
        )
        flush_outbox(pipeline)
    day = {"mains": 20, "hours_covered": 20}
    assert read_influxdb_points(influxdb, "energy_daily") == {("a", MONDAY_S): day}


def test_refused_lines_are_recorded_and_do_not_block_the_outbox(tmp_path, influxdb):
    policy = f"recent ON {influxdb.database} DURATION 1w REPLICATION 1 DEFAULT"
    influxdb.query(f"CREATE RETENTION POLICY {policy}")
    pipeline = OfflinePipeline(write_config(tmp_path, influxdb=influxdb))
    pipeline.ingest_messages(make_constant_load_messages("old", 2))
    flush_outbox(pipeline)
    line_count, lines = outbox.read_refused_lines(pipeline.db, 100)
    results = [pipeline.read_points(measurement) for measurement in HOURLY_MEASUREMENTS]
    assert line_count == len(lines) == sum(map(len, results)) > 0
    assert all("site=old" in line and "retention" in reason for line, reason in lines)
    assert outbox.get_backlog(pipeline.db)[0] == 0


def test_backlog_of_a_month_is_delivered_in_bounded_writes(tmp_path):
    with serve_posts(lambda _: StubResponse()) as server:
        pipeline = OfflinePipeline(write_config(tmp_path, influxdb=server))
        for home in "ab":
            pipeline.ingest_messages(make_constant_load_messages(home, 30 * 24))
        flush_outbox(pipeline)
    line_counts = [len(request.body.splitlines()) for request in server.requests]
    assert sum(line_counts) == sum(
        len(pipeline.read_points(measurement)) for measurement in HOURLY_MEASUREMENTS
    )
    assert max(line_counts) < 1.5 * LINES_PER_WRITE < sum(line_counts)
