"""Drives the set-up page in a browser, with a meter that publishes to a real broker."""

import json
import threading
import time
from contextlib import contextmanager

from tests.support.installation import open_publisher

CHART_HAS_DATA = """() => {
  const canvas = document.querySelector(".day-chart canvas");
  const datasets = canvas && window.Chart?.getChart(canvas)?.data.datasets;
  return datasets?.some(({ data }) => data.some((point) => point.y > 0));
}"""


@contextmanager
def run_tasmota_meter(broker, interval_s, configure_client=None):
    """Publish a load of 600 W every `interval_s` seconds, the first time after one interval."""
    stop_event, started_s = threading.Event(), time.time()

    def publish_readings():
        while not stop_event.wait(interval_s):
            energy = {
                "Total": round(1200 + 0.6 * (time.time() - started_s) / 3600, 4),
                "Power": 600,
            }
            publish([("tele/meter/SENSOR", json.dumps({"ENERGY": energy}))])

    with open_publisher(broker, configure_client) as publish:
        thread = threading.Thread(target=publish_readings)
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()


def submit_broker(page, url, username="", password=""):
    for name, value in {"url": url, "username": username, "password": password}.items():
        page.locator(f"#broker [name={name}]").fill(value)
    page.get_by_role("button", name="Save and look for meters").click()


def accept_proposed_meters(page):
    page.locator("[data-meter]").first.wait_for()
    page.get_by_role("button", name="Start").click()
    page.wait_for_url("**/site?id=home")
