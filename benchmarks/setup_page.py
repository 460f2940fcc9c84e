"""The time from `loadlens run` without a site to a live chart, through the set-up page."""

import tempfile
import time
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from tests.support.installation import DaemonProcess
from tests.support.servers import Mosquitto, find_program
from tests.support.setup_page import (
    CHART_HAS_DATA,
    accept_proposed_meters,
    run_tasmota_meter,
    submit_broker,
)
from tests.web.test_browser import NO_NETWORK

METER_INTERVALS_S = (10, 60)


def measure_setup_s(browser: Browser, directory: Path, interval_s: float) -> list[float]:
    """Return the seconds until the page is served, the site is saved and its chart has data."""
    path = directory / "loadlens.toml"
    path.write_text("[web]\nport = 0\n")
    page = browser.new_page()
    page.set_default_timeout(300_000)
    with Mosquitto(directory) as broker, run_tasmota_meter(broker, interval_s):
        started_s, times_s = time.monotonic(), []
        with DaemonProcess(path) as daemon:
            page.goto(daemon.wait_for_event("setup_required")["url"])
            times_s.append(time.monotonic() - started_s)
            submit_broker(page, broker.url)
            accept_proposed_meters(page)
            times_s.append(time.monotonic() - started_s)
            while not page.evaluate(CHART_HAS_DATA):
                time.sleep(0.2)
            page.close()
            return [*times_s, time.monotonic() - started_s]


def main() -> None:
    """Print a row for each reporting interval. The browser fills in the forms without delay."""
    print("| Meter reports every | Page served | Site saved | Chart has data |")
    print("| --- | --- | --- | --- |")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=find_program("chromium"), args=NO_NETWORK
        )
        for interval_s in METER_INTERVALS_S:
            with tempfile.TemporaryDirectory() as directory:
                times_s = measure_setup_s(browser, Path(directory), interval_s)
            print("| " + " | ".join(f"{value:.0f} s" for value in (interval_s, *times_s)) + " |")


if __name__ == "__main__":
    main()
