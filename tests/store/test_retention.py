from types import SimpleNamespace

from click.testing import CliRunner
from structlog.testing import capture_logs

from loadlens.cli.main import main
from loadlens.models.readings import Bucket
from loadlens.pipeline.history_importer import open_history_importer
from loadlens.store import database, outbox
from tests.support.installation import (
    HOUR_S,
    MONDAY_S,
    OfflinePipeline,
    make_constant_load_messages,
    write_config,
)

SHORT_RETENTION = "retention_weeks = 3\namend_days = 2"
WEEK_S = 168 * HOUR_S


def process_weeks(pipeline, weeks):
    messages = make_constant_load_messages("a", weeks.stop * 168)
    for week in weeks:
        pipeline.ingest_messages(messages[week * 168 : (week + 1) * 168])
        pipeline.run_pending_jobs()


def get_oldest_week_index(pipeline, measurement="energy_hourly"):
    return (min(key[-1] for key in pipeline.read_points(measurement)) - MONDAY_S) // WEEK_S


def test_store_stops_growing_at_the_retention_limit(tmp_path):
    pipeline = OfflinePipeline(write_config(tmp_path, top_level_keys=SHORT_RETENTION))
    process_weeks(pipeline, range(7))
    (page_count,) = pipeline.db.execute("PRAGMA page_count").fetchone()
    process_weeks(pipeline, range(7, 12))
    assert pipeline.db.execute("PRAGMA page_count").fetchone()[0] <= page_count + 2
    assert (
        get_oldest_week_index(pipeline) == get_oldest_week_index(pipeline, "appliance_energy") == 8
    )


def test_nothing_is_pruned_before_it_is_delivered(tmp_path):
    unused_server = SimpleNamespace(url="http://127.0.0.1:1")
    pipeline = OfflinePipeline(
        write_config(tmp_path, top_level_keys=SHORT_RETENTION, influxdb=unused_server)
    )
    process_weeks(pipeline, range(7))
    assert get_oldest_week_index(pipeline) == 0
    with database.write_transaction(pipeline.db):
        outbox.confirm_entries(pipeline.db, "influxdb", outbox.get_backlog(pipeline.db)[0])
    process_weeks(pipeline, range(7, 8))
    assert get_oldest_week_index(pipeline) == 4


def test_long_period_without_readings_prunes_no_result(tmp_path):
    pipeline = OfflinePipeline(write_config(tmp_path, top_level_keys=SHORT_RETENTION))
    process_weeks(pipeline, range(2))
    for _ in range(3):
        pipeline.ingest_messages(after_s=52 * WEEK_S)
        pipeline.run_pending_jobs()
    assert get_oldest_week_index(pipeline) == 0


def test_default_keeps_eight_years_of_results_and_prunes_raw_readings(tmp_path):
    pipeline = OfflinePipeline(write_config(tmp_path))
    first_s = MONDAY_S - 8 * 52 * WEEK_S
    history = [Bucket("mains", start_s, 1.0, 1.0) for start_s in range(first_s, MONDAY_S, WEEK_S)]
    with open_history_importer(pipeline.config) as importer:
        importer.add_hours("a", history)
    pipeline.db.execute("DELETE FROM job")  # a pending job would protect its week
    process_weeks(pipeline, range(9))
    assert min(key[-1] for key in pipeline.read_points("energy_hourly")) == first_s
    (oldest_page_s,) = pipeline.db.execute("SELECT min(end_s) FROM page").fetchone()
    assert oldest_page_s > MONDAY_S + WEEK_S


def test_configured_retention_logs_only_when_it_deletes(tmp_path):
    pipeline = OfflinePipeline(write_config(tmp_path, top_level_keys=SHORT_RETENTION))
    with capture_logs() as events:
        process_weeks(pipeline, range(6))
    deletions = [event for event in events if event["event"] == "results_deleted"]
    assert [(event["site"], event["before"]) for event in deletions] == [
        ("a", "2024-01-08"),
        ("a", "2024-01-15"),
    ]


def test_import_warns_of_history_that_retention_will_delete(tmp_path):
    path = tmp_path / "history.csv"
    rows = [f"a,{MONDAY_S + hour * HOUR_S},1" for hour in range(5 * 168)]
    path.write_text("\n".join(["home,timestamp,mains", *rows]))
    warnings = []
    for keys in (SHORT_RETENTION, "retention_weeks = 5\namend_days = 2", ""):
        config_path = write_config(tmp_path, top_level_keys=keys)
        result = CliRunner().invoke(main, ["import", "--config", str(config_path), str(path)])
        assert result.exit_code == 0, result.output
        warnings.append("deletes the results of a before 2024-01-15" in result.stderr)
    assert warnings == [True, False, False]
