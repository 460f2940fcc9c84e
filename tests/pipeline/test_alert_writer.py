"""Opening, updating, closing and reviewing alerts, on the page and on the command line."""

import json
import time
from contextlib import closing

import pytest
from click.testing import CliRunner

from loadlens.cli.main import main
from loadlens.models.alert_episodes import build_alert_episodes
from loadlens.models.habits.changes import AlertPoint
from loadlens.pipeline.result_writer import ResultWriter
from loadlens.store import alerts, database, sites
from tests.support.installation import MONDAY_S
from tests.support.pages import make_hourly_buckets, populate_store, serve_pages

MARKUP_NOTE = "</textarea><script>alert(1)</script>\n{{7*7}} Affected from 'x'"


def make_point(subject, offset_s=0, *, active=True, message="It runs all day", **evidence):
    evidence = {"title": f"The {subject} is faulty"} | evidence
    return AlertPoint(MONDAY_S + offset_s, "duty", subject, message, active, evidence)


def write_points(config, *points):
    with closing(database.open_store(config.state_dir)) as db, database.write_transaction(db):
        for point in points:
            ResultWriter(db, config).write_alert(sites.get_site_by_id(db, "a"), point)


def read_episodes(config):
    with database.open_store_read_only(config.state_dir) as db:
        return alerts.read_episodes(db, sites.get_site_by_id(db, "a").key)


def run_command(config, *arguments):
    config_path = config.state_dir.parent / "loadlens.toml"
    return CliRunner().invoke(main, [*map(str, arguments), "--config", config_path])


@pytest.fixture
def config(tmp_path):
    config = populate_store(tmp_path, {"a": make_hourly_buckets([1.0])})
    write_points(
        config, make_point("fridge", cost_per_week=9.0), make_point("oven", 1, cost_per_week=2.0)
    )
    return config


def test_open_episodes_rank_by_cost_then_energy_then_age_before_closed_ones():
    points = [
        make_point("closed", 0, cost_per_week=99),
        make_point("costly", 1, cost_per_week=5, kwh_per_week=1),
        make_point("unpriced", 2, kwh_per_week=50),
        make_point("older", 3),
        make_point("newer", 4),
        make_point("closed", 5, active=False),
        make_point("pruned", 9, active=False, since_s=MONDAY_S - 1),
    ]

    subjects = [episode.subject for episode in build_alert_episodes(points)]

    assert subjects == ["costly", "unpriced", "newer", "older", "closed", "pruned"]


def test_a_review_stays_with_its_alert_through_updates_and_closing(config):
    alert_id = read_episodes(config)[0].id
    run_command(config, "alerts", "note", "a", alert_id, "Door seal")

    write_points(
        config,
        make_point("fridge", 50, cost=3.0),
        make_point("fridge", 60, active=False, outcome="recovered"),
        make_point("fridge", 70, active=False, outcome="accepted"),
        make_point("fridge", 80),
    )

    reopened, closed = (alert for alert in read_episodes(config) if alert.subject == "fridge")
    assert (closed.id, closed.closed_s, closed.outcome) == (alert_id, MONDAY_S + 60, "accepted")
    assert (closed.review.note, closed.describe_cost()) == ("Door seal", "Cost: 3.00 € in all.")
    assert (reopened.closed_s, reopened.review.note) == (None, "")


@pytest.mark.parametrize(
    ("action", "chip", "health"),
    [
        ("acknowledge", "Acknowledged", "2 open alerts"),
        ("snooze", "Snoozed until", "1 open alert"),
        ("mark-false", "False alarm", "1 open alert"),
    ],
)
def test_an_action_on_the_page_affects_one_alert_until_it_is_undone(config, action, chip, health):
    fields = {"id": "a", "alert": read_episodes(config)[1].id}

    with serve_pages(config) as server:
        page = server.post("alert", action=action, **fields)
        reset_page = server.post("alert", action="reset", **fields)

    fridge, oven = (article.find_elements("h3")[0] for article in page.find_elements("article"))
    assert (chip in fridge.text, chip in oven.text) == (False, True)
    assert health in page.text
    assert (
        reset_page.find_elements("article")[1].find_elements("h3")[0].text == "The oven is faulty"
    )


def test_the_page_shows_the_accept_command_with_quoted_arguments(config):
    write_points(config, make_point("heat pump", 5, acceptable=True))

    with serve_pages(config) as server:
        assert "loadlens accept a 'heat pump'" in server.get().text


def test_a_snooze_expires(config):
    run_command(config, "alerts", "snooze", "a", read_episodes(config)[0].id, "--hours", 2)

    alert = read_episodes(config)[0]
    assert [alert.needs_attention(time.time() + s) for s in (7100, 7300)] == [False, True]


def test_the_site_list_does_not_count_silenced_alerts_as_problems(config):
    fridge, oven = read_episodes(config)
    with serve_pages(config) as server:
        server.post("alert", id="a", alert=fridge.id, action="snooze")
        assert "No site matches" not in server.get("sites", troubled=1).text
        server.post("alert", id="a", alert=oven.id, action="mark-false")
        assert "No site matches" in server.get("sites", troubled=1).text


def test_notes_and_messages_are_shown_whole_and_as_text(config):
    message = "The oven was accepted. Affected from Monday: oven"
    closing_point = make_point(
        "oven", 9, active=False, message=message, outcome="accepted_automatically", cost=4.5
    )
    write_points(config, closing_point)

    with serve_pages(config) as server:
        fields = {"id": "a", "alert": read_episodes(config)[1].id, "note": MARKUP_NOTE}
        article = server.post("alert", action="note", **fields).find_elements("article")[1]

    assert "<script>" not in article.source
    for text in (" ".join(MARKUP_NOTE.split()), message, "Accepted automatically", "Cost €4.50"):
        assert text in article.text


@pytest.mark.parametrize(
    ("fields", "expected_text"),
    [
        ({"action": "delete"}, "Give action as acknowledge or"),
        ({"action": "snooze", "hours": "nan"}, "hours must be above 0"),
        ({"action": "snooze", "hours": "1e99"}, "hours must be above 0"),
        ({"action": "note", "note": "x" * 2001}, "at most 2,000 characters"),
        ({"action": "reset", "alert": "0"}, "a has no alert '0'"),
    ],
)
def test_an_invalid_review_is_explained(config, fields, expected_text):
    with serve_pages(config) as server:
        page = server.post("alert", **{"id": "a", "alert": read_episodes(config)[0].id} | fields)

    assert (page.status, expected_text in page.text) == (400, True)


def test_reviews_survive_a_backup_and_restore(config, tmp_path):
    alert_id = read_episodes(config)[1].id
    run_command(config, "alerts", "mark-false", "a", alert_id)
    run_command(config, "alerts", "note", "a", alert_id, "Baking\x1b[2J day")
    assert run_command(config, "backup", tmp_path / "backup.db").exit_code == 0
    run_command(config, "alerts", "reset", "a", alert_id)

    assert run_command(config, "restore", tmp_path / "backup.db").exit_code == 0

    lines = run_command(config, "alerts", "list", "--json").stdout.splitlines()
    assert [(row["subject"], row["false"], row["note"]) for row in map(json.loads, lines)] == [
        ("fridge", False, ""),
        ("oven", True, "Baking [2J day"),
    ]
    assert f"a {alert_id}  The oven is faulty" in run_command(config, "alerts", "list").stdout
