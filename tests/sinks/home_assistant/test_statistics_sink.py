"""The hourly statistics, as a real Home Assistant reports them to its Energy dashboard."""

import random
import shutil
from itertools import count

import pytest

from loadlens.models.readings import Bucket
from loadlens.monitoring.health import HealthMonitor
from loadlens.pipeline.history_importer import open_history_importer
from loadlens.setup.checks import run_checks
from loadlens.sinks.base import RetryableWriteError
from loadlens.sinks.home_assistant.recorder import RecorderClient
from loadlens.sinks.home_assistant.series import get_statistic_id
from loadlens.sinks.home_assistant.statistics_sink import HomeAssistantStatisticsSink
from loadlens.store import outbox, restores
from tests.support.home_assistant_sites import (
    TARIFF,
    copy_store,
    deliver_results,
    format_home_table,
    make_register_messages,
    open_dispatcher,
    replace_state_directory,
)
from tests.support.installation import (
    HOUR_S,
    MONDAY_S,
    DaemonProcess,
    OfflinePipeline,
    publish_messages,
    write_config,
)
from tests.support.servers import LOOPBACK, reserve_port
from tests.support.waiting import wait_until

SITE_NUMBERS = count()
HOURLY_KWH = [random.Random(hour).randint(2, 40) / 10 for hour in range(1200)]


class Home:
    """One home with its own store and site id, whose statistics go to `server`."""

    def __init__(self, directory, server):
        self.id, self.directory, self.server = f"home{next(SITE_NUMBERS)}", directory, server
        self.pipeline = OfflinePipeline(self.write_config())

    def write_config(self, tariff=TARIFF, url=None, token_path=None, home_keys=""):
        endpoint = (
            f'[home_assistant]\nurl = "{url or self.server.url}"\n'
            f'token_file = "{token_path or self.server.admin_token_path}"\n'
        )
        return write_config(
            self.directory,
            endpoint + tariff + format_home_table(self.id, home_keys),
            broker=self.server.broker,
            top_level_keys='currency = "EUR"',
        )

    def reconfigure(self, **options):
        self.write_config(**options)
        self.pipeline.restart()

    def ingest_hours(self, first_hour, end_hour, hourly_kwh=HOURLY_KWH, start_s=MONDAY_S):
        messages = make_register_messages(self.id, hourly_kwh, first_hour, end_hour, start_s)
        self.pipeline.ingest_messages(messages)

    def import_hours(self, first_hour, end_hour):
        buckets = [
            Bucket("mains", MONDAY_S + hour * HOUR_S, HOURLY_KWH[hour], 1)
            for hour in range(first_hour, end_hour)
        ]
        with open_history_importer(self.pipeline.config) as importer:
            importer.add_hours(self.id, buckets)

    def deliver_results(self):
        deliver_results(self.pipeline, HomeAssistantStatisticsSink)

    def read_changes(self, start_s=MONDAY_S):
        """Return {statistic id without the site: {hours since `start_s`: change}}."""
        prefix = f"loadlens:{self.id}_"
        return {
            statistic_id.removeprefix(prefix): {
                (time_s - start_s) / HOUR_S: change for time_s, change in changes.items()
            }
            for statistic_id, changes in self.server.read_hourly_changes(prefix).items()
        }

    def assert_hours(self, expected_kwh, start_s=MONDAY_S):
        """Assert that mains and the sum of the appliances are `expected_kwh`, and their costs."""
        changes = self.read_changes(start_s)
        for quantity, factor in (("energy", 1), ("cost", 0.25)):
            expected = {hour: factor * kwh for hour, kwh in expected_kwh.items()}
            assert changes.pop(f"mains_{quantity}") == pytest.approx(expected, abs=1e-4)
            appliances = [values for name, values in changes.items() if name.endswith(quantity)]
            assert min(min(values.values()) for values in appliances) >= 0
            sums = {hour: sum(values.get(hour, 0) for values in appliances) for hour in expected}
            assert sums == pytest.approx(expected, abs=1e-4)


def select_hours(*ranges):
    return {hour: HOURLY_KWH[hour] for bounds in ranges for hour in range(*bounds)}


@pytest.fixture
def home(tmp_path, home_assistant):
    return Home(tmp_path, home_assistant)


def test_daemon_writes_each_hour_into_its_hour_for_the_energy_dashboard(home, home_assistant):
    with DaemonProcess(home.write_config()) as daemon:
        daemon.wait_for_event("ready")
        for hour in range(3):
            messages = make_register_messages(home.id, HOURLY_KWH, hour, hour + 1)
            publish_messages(home_assistant.broker, messages)
            wait_until(
                lambda hour=hour: hour in home.read_changes().get("other_cost", ()), "the hour"
            )
        assert daemon.stop() == 0
        assert not daemon.read_log_events("alarm")
    home.assert_hours(select_hours((0, 3)))
    statistics = home_assistant.list_statistics(f"loadlens:{home.id}_")
    assert {entry["statistics_unit_of_measurement"] for entry in statistics.values()} == {
        "kWh",
        "EUR",
    }
    devices = [{"stat_consumption": name} for name in statistics if name.endswith("_energy")]
    home_assistant.run_command("energy/save_prefs", device_consumption=devices)
    assert home_assistant.run_command("energy/validate")["device_consumption"] == [[]] * len(
        devices
    )


def test_hours_of_an_outage_stay_separate(home):
    home.ingest_hours(0, 2)
    home.deliver_results()
    home.ingest_hours(2, 10)
    home.deliver_results()
    home.assert_hours(select_hours((0, 10)))


def test_amended_hour_changes_and_later_hours_do_not(home):
    hourly_kwh = [1, 0.5, 17.5, 1, 2, 3, 1]
    home.ingest_hours(0, 0, hourly_kwh)
    home.pipeline.ingest_messages(make_register_messages(home.id, hourly_kwh)[:5])
    home.ingest_hours(3, 6, hourly_kwh)
    home.deliver_results()
    assert home.read_changes()["mains_energy"][1] == pytest.approx(9, abs=1)
    home.ingest_hours(1, 3, hourly_kwh)
    home.deliver_results()
    home.assert_hours(dict(enumerate(hourly_kwh[:6])))


def test_final_estimates_replace_the_live_ones(home):
    for first_hour, end_hour in ((0, 160), (160, 170)):
        home.ingest_hours(first_hour, end_hour)
        home.deliver_results()
    changes = home.read_changes()
    points = home.pipeline.read_points("appliance_energy")
    assert len(points) >= 168
    for (_, category, time_s), fields in points.items():
        hour = (time_s - MONDAY_S) // HOUR_S
        assert changes[f"{category}_energy"][hour] == pytest.approx(fields["kwh"], abs=1e-5)


def test_history_imported_before_and_after_a_gap_shifts_no_other_hour(home):
    home.ingest_hours(1100, 1103)
    home.deliver_results()
    home.import_hours(0, 900)
    home.deliver_results()
    home.assert_hours(select_hours((0, 900), (1100, 1103)))


def test_interrupted_import_is_completed_by_the_retry(home, monkeypatch):
    home.ingest_hours(1100, 1103)
    home.deliver_results()
    replace_state_directory(home.pipeline)
    home.import_hours(0, 700)
    import_rows, call_numbers = RecorderClient.import_rows, count()

    def import_rows_or_fail(*arguments):
        if next(call_numbers) == 30:
            raise RetryableWriteError("connection lost")
        import_rows(*arguments)

    monkeypatch.setattr(RecorderClient, "import_rows", import_rows_or_fail)
    with pytest.raises(AssertionError, match="connection lost"):
        home.deliver_results()
    home.deliver_results()
    home.assert_hours(select_hours((0, 700), (1100, 1103)))


def test_restored_backup_changes_no_delivered_hour(home, tmp_path):
    home.ingest_hours(0, 4)
    home.deliver_results()
    image_directory = copy_store(home.pipeline, tmp_path / "image")
    home.ingest_hours(4, 20)
    home.deliver_results()
    expected_changes = home.read_changes()
    replace_state_directory(home.pipeline, image_directory)
    home.deliver_results()
    assert home.read_changes() == expected_changes
    for first_hour, end_hour in ((20, 22), (22, 170)):  # the second closes the week
        home.ingest_hours(first_hour, end_hour)
        home.deliver_results()
        home.assert_hours(select_hours((0, end_hour)))


def test_restored_estimate_does_not_overwrite_a_later_measurement(home, tmp_path):
    home.ingest_hours(0, 1)
    home.ingest_hours(4, 6)
    home.deliver_results()
    image_directory = copy_store(home.pipeline, tmp_path / "image")
    home.ingest_hours(1, 4)
    home.deliver_results()
    replace_state_directory(home.pipeline, image_directory)
    restores.record_restore(home.pipeline.db)
    home.ingest_hours(6, 170)  # closing the week rewrites all of its hours
    home.deliver_results()
    home.assert_hours(select_hours((0, 170)))


def test_replaced_token_is_used_without_a_restart(home, home_assistant):
    token_path = home.directory / "token"
    shutil.copy(home_assistant.user_token_path, token_path)
    home.reconfigure(token_path=token_path)
    home.ingest_hours(0, 2)
    with open_dispatcher(home.pipeline, HomeAssistantStatisticsSink) as dispatcher:
        assert not dispatcher.drain_outbox()
        shutil.copy(home_assistant.admin_token_path, token_path)
        wait_until(dispatcher.drain_outbox, "delivery")
    assert home.read_changes()["mains_energy"] == pytest.approx(select_hours((0, 2)))


def test_new_store_continues_the_statistics(home):
    home.ingest_hours(0, 3)
    home.deliver_results()
    replace_state_directory(home.pipeline)
    home.ingest_hours(100, 103)
    home.deliver_results()
    home.assert_hours(select_hours((0, 3), (100, 103)))


def test_statistics_that_the_recorder_lost_are_written_again(home, home_assistant):
    home.ingest_hours(0, 5)
    home.deliver_results()
    statistic_ids = list(home_assistant.list_statistics(f"loadlens:{home.id}_"))
    home_assistant.run_command("recorder/clear_statistics", statistic_ids=statistic_ids)
    home.deliver_results()
    home.assert_hours(select_hours((0, 5)))


def test_cost_before_a_postponed_tariff_becomes_zero(home):
    home.ingest_hours(22, 26)
    home.deliver_results()
    home.reconfigure(tariff=f"{TARIFF}start = 2024-01-02\n")
    home.deliver_results()
    expected = {22: 0, 23: 0, 24: HOURLY_KWH[24] / 4, 25: HOURLY_KWH[25] / 4}
    assert home.read_changes()["mains_cost"] == pytest.approx(expected)


def test_home_without_a_tariff_has_no_cost_statistics(home):
    home.reconfigure(tariff="")
    home.ingest_hours(0, 2)
    home.deliver_results()
    assert {name.rpartition("_")[2] for name in home.read_changes()} == {"energy"}


def test_export_solar_and_battery_have_statistics(home):
    home.reconfigure(tariff=f"{TARIFF}export_price = 0.1\n")
    values = {"mains": (1, 0), "export": (0, 2), "solar": (0, 4), "battery": (-0.5, 1)}
    buckets = [
        Bucket(channel, MONDAY_S + hour * HOUR_S, kwh, 1)
        for channel, hourly_kwh in values.items()
        for hour, kwh in enumerate(hourly_kwh)
    ]
    with open_history_importer(home.pipeline.config) as importer:
        importer.add_hours(home.id, buckets)
    home.deliver_results()
    changes = home.read_changes()
    for name, expected in {
        "export_energy": {0: 0, 1: 2},
        "export_cost": {0: 0, 1: 0.2},
        "solar_energy": {0: 0, 1: 4},
        "battery_discharge_energy": {0: 0.5, 1: 0},
        "battery_charge_energy": {0: 0, 1: 1},
    }.items():
        assert changes[name] == pytest.approx(expected)


@pytest.mark.parametrize(("zone", "phase_s"), [("Asia/Kolkata", 1800), ("Asia/Kathmandu", 900)])
def test_hours_that_are_not_utc_hours_are_accepted(home, zone, phase_s):
    home.reconfigure(home_keys=f'timezone = "{zone}"')
    for first_hour, end_hour in ((0, 2), (2, 4)):
        home.ingest_hours(first_hour, end_hour, start_s=MONDAY_S + phase_s)
        home.deliver_results()
    home.assert_hours(select_hours((0, 4)), start_s=MONDAY_S + phase_s)


@pytest.mark.parametrize("cause", ["wrong token", "no administrator", "unreachable"])
def test_failure_raises_an_alarm_fails_the_check_and_loses_nothing(home, home_assistant, cause):
    token_path = home.directory / "token"
    token_path.write_text("wrong\n")
    options, expected_message = {
        "wrong token": ({"token_path": token_path}, "refused the token"),
        "no administrator": ({"token_path": home_assistant.user_token_path}, "administrator"),
        "unreachable": ({"url": f"http://{LOOPBACK}:{reserve_port()}"}, "no valid response"),
    }[cause]
    home.reconfigure(**options)
    home.ingest_hours(0, 2)
    health = HealthMonitor(home.pipeline.config.state_dir)
    with open_dispatcher(home.pipeline, HomeAssistantStatisticsSink, health) as dispatcher:
        assert not dispatcher.drain_outbox()
    assert expected_message in dict(health.iter_problems())["home_assistant_statistics"]

    def list_check_statuses():
        results = run_checks(home.pipeline.config, listen_s=0)
        return [result.status for result in results if result.subject == "Home Assistant"]

    assert list_check_statuses() == ["ok", "FAIL"]
    home.reconfigure()
    assert list_check_statuses() == ["ok", "ok"]
    home.deliver_results()
    home.assert_hours(select_hours((0, 2)))
    assert outbox.get_backlog(home.pipeline.db, "home_assistant_statistics")[0] == 0


def test_any_site_id_gives_a_distinct_valid_statistic_id(home, home_assistant):
    site_ids = ["a_b", "a-b", "A_b", "a__b", "_a", "Küche {{ 1 }}", "家", "x" * 200, "x" * 201]
    statistic_ids = {get_statistic_id(name, name, "energy") for name in site_ids}
    assert len(statistic_ids) == len(site_ids)
    assert max(map(len, statistic_ids)) <= 255
    for statistic_id in statistic_ids:
        metadata = {"has_sum": True, "mean_type": 0, "name": None, "source": "loadlens"}
        metadata |= {"statistic_id": statistic_id, "unit_class": None, "unit_of_measurement": None}
        home_assistant.run_command("recorder/import_statistics", metadata=metadata, stats=[])
