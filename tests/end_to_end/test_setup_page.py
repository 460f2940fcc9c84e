"""Set-up and settings with a real daemon, Mosquitto and Chromium."""

import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from loadlens.config.settings import load_config
from loadlens.models.habits.changes import AlertPoint
from loadlens.pipeline.result_writer import ResultWriter
from loadlens.store import database, sites
from tests.support.http import StubResponse, serve_posts
from tests.support.installation import (
    FLEET_CONFIG,
    DaemonProcess,
    make_constant_load_messages,
    open_publisher,
    read_stored_points,
)
from tests.support.pages import PageClient
from tests.support.setup_page import accept_proposed_meters, run_tasmota_meter, submit_broker
from tests.support.waiting import wait_until
from tests.web.test_browser import HORIZONTAL_OVERFLOW, NO_NETWORK, PHONE

PASSWORD = "hunter2"
EMPTY_CONFIG = "# A comment of mine.\n[web]\nport = 0\n"


@pytest.fixture
def path(tmp_path):
    (tmp_path / "loadlens.toml").write_text(EMPTY_CONFIG)
    return tmp_path / "loadlens.toml"


def open_alert(config):
    point = AlertPoint(int(time.time()), "on", "oven", "For 5 h", True, {"title": "The oven is on"})
    with closing(database.open_store(config.state_dir)) as db:
        site = wait_until(lambda: sites.find_site_by_id(db, "home"), "the first reading")
        with database.write_transaction(db):
            ResultWriter(db, config).write_alert(site, point)


def test_a_home_is_set_up_on_a_phone_and_its_alert_is_notified_and_acknowledged(
    path, program, start_mosquitto
):
    passwords = path.with_name("passwords")
    subprocess.run([program("mosquitto_passwd"), "-c", "-b", passwords, "me", PASSWORD], check=True)
    broker = start_mosquitto("allow_anonymous false", f"password_file {passwords}")
    with (
        DaemonProcess(path) as daemon,
        sync_playwright() as playwright,
        serve_posts(lambda _: StubResponse(200)) as webhook,
    ):
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=NO_NETWORK)
        page = browser.new_page(**PHONE)
        page.set_default_timeout(120_000)
        page.goto(daemon.wait_for_event("setup_required")["url"])
        with run_tasmota_meter(broker, 0.5, lambda client: client.username_pw_set("me", PASSWORD)):
            submit_broker(page, broker.url, "me", "wrong")
            page.get_by_text("refused the connection").wait_for()
            assert path.read_text() == EMPTY_CONFIG
            submit_broker(page, broker.url, "me", PASSWORD)
            accept_proposed_meters(page)
            daemon.wait_for_event("ready")

        page.get_by_role("link", name="Settings").click()
        assert page.evaluate(HORIZONTAL_OVERFLOW) == 0
        page.locator("[name=urls]").fill(f"{webhook.url.replace('http', 'json')}/{PASSWORD}")
        page.locator("#notifications button").click()
        page.locator("#notifications .chip").wait_for()
        open_alert(load_config(path))
        wait_until(lambda: webhook.requests, "a notification")
        assert "home: The oven is on" in webhook.requests[0].body

        page.goto(daemon.wait_for_event("serving")["url"])
        page.get_by_role("button", name="Acknowledge").click()
        expect(page.locator(".alert .chip")).to_have_text("Acknowledged", timeout=60_000)
        assert page.evaluate(HORIZONTAL_OVERFLOW) == 0
        assert "polars" not in Path(f"/proc/{daemon.process.pid}/maps").read_text()
        assert daemon.stop() == 0

    assert path.read_text().startswith("# A comment of mine.")
    assert PASSWORD not in path.read_text() + daemon.log_path.read_text()


def test_changes_of_config_lose_no_reading_and_a_failed_one_is_reverted(path, mosquitto):
    messages = make_constant_load_messages("a", 30)
    with DaemonProcess(path) as daemon, open_publisher(mosquitto) as publish:
        client = PageClient(daemon.wait_for_event("setup_required")["url"])
        client.fetch_token()
        # As `loadlens init` would, while the daemon waits for a site.
        mqtt_table = f'[mqtt]\nurl = "{mosquitto.url}"\n'
        path.write_text(f'timezone = "Europe/Berlin"\n{EMPTY_CONFIG}{mqtt_table}{FLEET_CONFIG}')
        daemon.wait_for_event("ready")
        for index, price in enumerate(("0.1", "0.2")):
            publish(messages[10 * index : 10 * index + 10])
            assert "Saved" in client.post("setup-tariff", price=price).text
        text = path.read_text()

        fields = {"site_kind": "building", "site": "a", "channel": "t", "kind": "gauge"}
        page = client.post("setup-meter", topic="t", **fields)
        assert (page.status, "is stored as a home" in page.text) == (400, True)
        assert path.read_text() == text
        publish(messages[20:])
        wait_until(lambda: daemon.read_metric("loadlens_readings_total") == 32, "all readings")
        assert daemon.stop() == 0

    state_dir = load_config(path).state_dir
    points = read_stored_points(state_dir, "energy_hourly")
    assert [fields["kwh"] for fields in points.values()] == [pytest.approx(1.0)] * 30
    with database.open_store_read_only(state_dir) as db:
        assert '"price":0.2' in sites.get_site_by_id(db, "a").pricing
