"""What is notified, and when. Sending itself is replaced by a recorder."""

import time
from collections import defaultdict

import pytest

from loadlens.models.habits.changes import AlertPoint
from loadlens.monitoring.health import HealthMonitor
from loadlens.pipeline.alert_writer import review_alert, write_alert
from loadlens.sinks.dispatcher import Dispatcher
from loadlens.sinks.notifications import sink
from loadlens.sinks.subscriptions import Outbox
from loadlens.store import alerts, database, outbox, sites
from tests.support.installation import (
    FLEET_CONFIG,
    HOUR_S,
    MONDAY_S,
    OfflinePipeline,
    make_constant_load_messages,
    make_reading_message,
    write_config,
)
from tests.support.pages import TARIFF_CONFIG

NOTIFICATIONS_CONFIG = """
[notifications]
urls_file = "urls"
max_per_hour = 3
weekly_summary = true
page_url = "http://gateway:8321/"
"""
OFFICE_CONFIG = """
[[building]]
id = "office"
variables.power = {topic = "homes/office/p", kind = "register", unit = "kWh", value = "kwh", time = "time"}
"""  # noqa: E501


class Installation:
    """The home `a`, and the services `first` and `second`, on a clock that can be advanced."""

    def __init__(self, directory, monkeypatch):
        (directory / "urls").write_text("first\nsecond\n")
        tables = FLEET_CONFIG + OFFICE_CONFIG + NOTIFICATIONS_CONFIG
        self.pipeline = OfflinePipeline(
            write_config(directory, tables, top_level_keys=TARIFF_CONFIG)
        )
        self.pipeline.ingest_messages(make_constant_load_messages("a", 2))
        self.db, self.config = self.pipeline.db, self.pipeline.config
        self.site = sites.get_site_by_id(self.db, "a")
        self.health = HealthMonitor(directory)
        self.messages, self.failing_urls, self._offset_s = defaultdict(list), set(), 0
        for clock in (time.time, time.monotonic):
            monkeypatch.setattr(time, clock.__name__, lambda get=clock: get() + self._offset_s)
        monkeypatch.setattr(sink, "send_message", self._record_message)
        self.restart_sink()

    def restart_sink(self):
        self._dispatcher = Dispatcher(self.db, sink.NotificationSink, self.config, self.health)

    def write_alert(self, subject, hour=1, *, active=True, **evidence):
        evidence["title"] = f"{subject} is on"
        point = AlertPoint(MONDAY_S + hour * HOUR_S, "on", subject, "Text", active, evidence)
        with database.write_transaction(self.db):
            write_alert(self.db, Outbox(self.config), self.site, point)

    def review_alert(self, action):
        alert_id = alerts.read_episodes(self.db, self.site.key)[0].id
        with database.write_transaction(self.db):
            review_alert(self.db, Outbox(self.config), self.site, alert_id, action)

    def deliver_titles(self, after_s=60, url="first"):
        """Run the sink `after_s` later, and return the titles that it then sends to `url`."""
        self._offset_s += after_s
        sent_count = len(self.messages[url])
        while self._dispatcher.run_iteration():
            pass
        return [message.title for message in self.messages[url][sent_count:]]

    def _record_message(self, url, message):
        if url in self.failing_urls:
            return "is unreachable"
        self.messages[url].append(message)
        return ""


@pytest.fixture
def home(tmp_path, monkeypatch):
    return Installation(tmp_path, monkeypatch)


def test_an_alert_is_notified_once_when_it_opens_and_once_when_it_closes(home):
    home.write_alert("oven", cost=1.0, cost_per_week=7.0, advice="Turn it off")
    assert home.deliver_titles() == ["a: oven is on"]

    home.write_alert("oven", 2, cost=2.0)
    with database.write_transaction(home.db):
        Outbox(home.config).add_all(home.db, home.site.key)
    home.restart_sink()
    assert home.deliver_titles() == []

    home.write_alert("oven", 3, active=False, outcome="recovered")
    assert home.deliver_titles() == ["a: Ended: oven is on"]
    assert [message.body for message in home.messages["second"]] == [
        "Text. Cost: 1.00 € so far, 7.00 € a week. Turn it off.\nhttp://gateway:8321/site?id=a",
        "Text. Cost: 2.00 € in all.\nhttp://gateway:8321/site?id=a",
    ]


def test_imported_history_is_not_notified(home):
    sites.set_imported_until(home.db, home.site.key, MONDAY_S + 168 * HOUR_S)
    home.write_alert("oven", 168)
    home.pipeline.ingest_messages(make_constant_load_messages("a", 180))
    home.pipeline.run_pending_jobs()
    assert home.deliver_titles() == []

    home.write_alert("oven", 170, active=False)
    assert home.deliver_titles() == []


def test_alerts_over_the_rate_limit_wait_and_are_sent_together(home):
    titles = []
    for number in range(30):
        home.write_alert(f"plug {number}", cost_per_week=abs(number - 10))
        home.restart_sink()
        titles += home.deliver_titles()

    assert len(titles) == 3
    assert outbox.get_backlog(home.db)[0] == 0
    assert home.deliver_titles(HOUR_S / 2 + 60) == ["a: plug 29 is on, and 26 more"]
    assert home.messages["first"][-1].body.endswith("And 17 more: see the page.")


def test_a_failing_service_neither_delays_nor_repeats_the_messages_of_another(home):
    home.failing_urls = {"first"}
    home.write_alert("oven")
    assert [home.deliver_titles(url="second") for _ in range(2)] == [["a: oven is on"], []]
    assert dict(home.health.iter_problems())["notifications"].startswith("service 1 is unreach")

    home.failing_urls = set()
    assert home.deliver_titles() == ["a: oven is on"]
    assert len(home.messages["second"]) == 1
    assert not home.health.has_alarm("notifications")


def test_a_corrected_url_receives_what_the_wrong_one_missed(home, tmp_path):
    home.failing_urls = {"first"}
    home.write_alert("oven")
    home.deliver_titles()

    (tmp_path / "urls").write_text("corrected\nsecond\n")

    assert home.deliver_titles(url="corrected") == ["a: oven is on"]
    assert not home.health.has_alarm("notifications")


def test_a_missing_file_of_urls_raises_an_alarm_and_loses_nothing(home, tmp_path):
    (tmp_path / "urls").rename(tmp_path / "moved")
    home.write_alert("oven")
    assert home.deliver_titles() == []
    assert "urls_file: cannot read" in dict(home.health.iter_problems())["notifications"]

    (tmp_path / "moved").rename(tmp_path / "urls")
    assert home.deliver_titles() == ["a: oven is on"]


def test_an_alert_is_notified_again_once_after_its_snooze(home):
    home.write_alert("oven")
    home.review_alert("snooze")

    titles = [home.deliver_titles(hours * HOUR_S) for hours in (23, 2, 2)]

    assert titles == [[], ["a: Still open: oven is on"], []]


@pytest.mark.parametrize(
    ("action", "outcome", "expected_titles"),
    [
        ("acknowledge", "recovered", ["a: Ended: oven is on"]),
        ("snooze", "recovered", []),
        ("mark-false", "recovered", []),
        ("snooze", "accepted_automatically", ["a: Accepted automatically: oven is on"]),
    ],
)
def test_a_review_decides_whether_the_closing_is_notified(home, action, outcome, expected_titles):
    home.write_alert("oven")
    home.deliver_titles()
    home.review_alert(action)

    home.write_alert("oven", 2, active=False, outcome=outcome)

    assert home.deliver_titles() + home.deliver_titles(48 * HOUR_S) == expected_titles


def test_a_week_is_summarised_once_on_monday_morning(home):
    def ingest_until(hour_count):
        messages = make_constant_load_messages("a", hour_count)
        office_messages = [
            make_reading_message("office", MONDAY_S + index * 900, 5.0 * index, "p")
            for index in range(4 * 84, 4 * hour_count + 2)
        ]
        home.pipeline.ingest_messages(messages + office_messages)
        home.pipeline.run_pending_jobs()

    ingest_until(168 + 7)
    assert home.deliver_titles() == []
    ingest_until(168 + 9)
    assert home.deliver_titles() == ["a: the week from 1 Jan 2024, and 1 more"]
    home.restart_sink()
    assert home.deliver_titles(40 * 24 * HOUR_S) == []

    body = home.messages["first"][0].body
    assert "Used 168.0 kWh.\nCost of the energy: 42.00 €.\n" in body
    assert "power: 1,680.0 kWh in the 50% of the week that has readings." in body
