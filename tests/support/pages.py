"""Populates stores, serves their pages over HTTP, and extracts text from the HTML."""

import html
import json
import re
import urllib.error
import urllib.request
from contextlib import contextmanager
from urllib.parse import urlencode

from loadlens.config.endpoints import WebConfig
from loadlens.config.settings import load_config
from loadlens.models.readings import Bucket
from loadlens.monitoring.health import HealthMonitor
from loadlens.pipeline.file_importer import extract_record_values
from loadlens.pipeline.history_importer import open_history_importer
from loadlens.setup.config_editor import ConfigEditor
from loadlens.web import csrf
from loadlens.web.server import run_web_server
from tests.support.installation import FLEET_CONFIG, HOUR_S, MONDAY_S, write_config

SPECIAL_CHARACTER_ID = "../a/b?c=1&d#e \"'</script><img src=x onerror=alert(1)>{{7*7}}%2F+é"
TARIFF_CONFIG = 'currency = "€"\n[[tariff]]\nprice = 0.25\nexport_price = 0.1\n'
OFFICE_CONFIG = """
[[building]]
id = "office"
variables.electricity = {topic = "o/e", kind = "register", unit = "kWh"}
variables.heating = {topic = "o/h", kind = "register", unit = "kWh"}
variables.cooling = {topic = "o/c", kind = "register", unit = "kWh"}
variables.outdoor = {topic = "o/o", kind = "gauge", unit = "°C"}
variables.ventilation = {topic = "o/v", kind = "state"}
"""

_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def make_hourly_buckets(kwh, channel="mains", start_s=MONDAY_S):
    """Return a fully covered bucket for each value of `kwh` that is not None."""
    return [
        Bucket(channel, start_s + hour * HOUR_S, value, 1.0)
        for hour, value in enumerate(kwh)
        if value is not None
    ]


def make_household_kwh(weeks, evening_kwh=1.2):
    """Return 0.2 kWh per hour, and `evening_kwh` from 18:00 to 22:00 (61.6 kWh per week)."""
    return [evening_kwh if 18 <= hour % 24 < 22 else 0.2 for hour in range(round(168 * weeks))]


def populate_store(
    directory, homes=(), buildings=(), sites=FLEET_CONFIG, top_level_keys=TARIFF_CONFIG
):
    """Import `homes` ({id: buckets}) and `buildings` ({id: Records}), and return the config."""
    config = load_config(write_config(directory, sites, top_level_keys=top_level_keys))
    with open_history_importer(config) as importer:
        for home, buckets in dict(homes).items():
            importer.add_hours(home, buckets)
        for building, records in dict(buildings).items():
            importer.add_records(building, *extract_record_values(records))
        assert importer.process_pending_work() == ""
    return config


class HtmlFragment:
    def __init__(self, source, status=200, headers=None):
        self.source, self.status, self.headers = source, status, headers

    @property
    def text(self):
        invisible_pattern = r"<(script|style|template|svg)\b.*?</\1>"
        stripped = re.sub(r"<[^>]*>", " ", re.sub(invisible_pattern, "", self.source, flags=re.S))
        return " ".join(html.unescape(stripped).split())

    def find_elements(self, tag, attribute=""):
        """Return the content of each `tag` element with `attribute`. They must not be nested."""
        matches = re.findall(rf"<{tag}\b[^>]*{attribute}[^>]*>(.*?)</{tag}>", self.source, re.S)
        return [HtmlFragment(source) for source in matches]

    def get_figure(self, name):
        return self.find_elements("div", f'data-figure="{name}"')[0].text

    def get_rows(self, table):
        """Return the cell texts of each row of the table of class `table`, except the header."""
        rows = self.find_elements("table", f'class="{table}"')[0].find_elements("tr")[1:]
        return [[cell.text for cell in row.find_elements("t[hd]")] for row in rows]

    def get_charts(self):
        return [
            json.loads(element.source)
            for element in self.find_elements("script", "application/json")
        ]


class PageClient:
    def __init__(self, url, health=None):
        self.url, self.health, self._token = url, health, csrf.TOKEN

    def build_url(self, path="", **query):
        return f"{self.url}{path}?{urlencode(query)}"

    def get(self, path="", headers=(), data=None, **query):
        try:
            response = _opener.open(
                urllib.request.Request(self.build_url(path, **query), data, dict(headers))
            )
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return HtmlFragment(response.read().decode(), response.status, response.headers)

    def fetch_token(self):
        """Take the CSRF token from the settings page, for a server in another process."""
        self._token = re.search(rf'"{csrf.TOKEN_FIELD}" value="(.*?)"', self.get("setup").source)[1]

    def post(self, path, headers=(), **fields):
        """Post `fields` with the CSRF token, and return the page that the response redirects to."""
        body = urlencode({csrf.TOKEN_FIELD: self._token} | fields, doseq=True).encode()
        return self.get(path, headers, body)


@contextmanager
def serve_pages(config, web=None, config_path=None):
    """Yield a client. With `config_path`, the page can edit that file, but no daemon runs."""
    editor = config_path and ConfigEditor(config_path, config)
    health = HealthMonitor(config.state_dir)
    with run_web_server(config, web or WebConfig(port=0), health, editor) as url:
        yield PageClient(url, health)
