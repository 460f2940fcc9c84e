"""The power and running sensors of each home, which follow its newest readings."""

import time
from typing import Any

import msgspec

from loadlens.config.routes import TopicRouter
from loadlens.config.settings import Config
from loadlens.estimation.activity import CurrentState, read_current_activity
from loadlens.models.appliances.estimator import OTHER
from loadlens.models.calendar import format_iso_utc
from loadlens.models.categories import get_category_title
from loadlens.sinks.home_assistant.discovery import (
    POWER_SENSOR,
    Topics,
    build_discovery_message,
    slugify_name,
)
from loadlens.sinks.home_assistant.identity import compute_digest
from loadlens.store import sites
from loadlens.store.database import Db, read_transaction

UPDATE_INTERVAL_S = 20.0
COARSE_UPDATE_INTERVAL_S = 60.0  # for a home that has no readings by minute at present
# With more homes than this fraction of a core can update, the interval grows.
MAX_CPU_FRACTION = 0.02
MAX_BURST_CPU_S = 0.25


class LiveSensors:
    """Builds the messages of the live sensors of the homes in `config`, each when it is due."""

    def __init__(self, db: Db, config: Config) -> None:
        self._db, self._config, self._router = db, config, TopicRouter(config)
        self._due_s_by_site: dict[int, float] = {}
        self._cpu_budget_s, self._budget_time_s = MAX_BURST_CPU_S, time.monotonic()

    def schedule_sites(self, site_keys: list[int]) -> None:
        """Make the sites `site_keys` due immediately."""
        self._due_s_by_site |= dict.fromkeys(site_keys, 0.0)

    def build_due_payloads(self, topics: Topics) -> dict[str, bytes]:
        """Return the messages of the sites that are due by topic, in publishing order."""
        now_s = time.monotonic()
        added_s = (now_s - self._budget_time_s) * MAX_CPU_FRACTION
        self._cpu_budget_s = min(self._cpu_budget_s + added_s, MAX_BURST_CPU_S)
        self._budget_time_s = now_s
        payloads: dict[str, bytes] = {}
        for site_key, due_s in sorted(self._due_s_by_site.items(), key=lambda item: item[1]):
            if due_s > now_s or self._cpu_budget_s <= 0:
                break
            started_cpu_s = time.thread_time()
            with read_transaction(self._db):
                payloads |= self._build_payloads(sites.get_site_by_key(self._db, site_key), topics)
            # The first estimate of a process includes the imports.
            self._cpu_budget_s -= min(time.thread_time() - started_cpu_s, MAX_BURST_CPU_S)
        return payloads

    def _build_payloads(self, site: sites.Site, topics: Topics) -> dict[str, bytes]:
        """Return the messages of `site`, and schedule its next update."""
        config_topic = topics.get_config_topic(site.id, live=True)
        state_topic = topics.get_state_topic(site.id, live=True)
        source = self._router.find_source(site.id, site.source)
        if source is None or site.kind != "home":
            del self._due_s_by_site[site.key]
            return {config_topic: b"", state_topic: b""} if site.kind == "home" else {}
        activity, current = read_current_activity(self._db, self._config, site, source)
        is_live = activity.has_minutes and current is not None
        interval_s = UPDATE_INTERVAL_S if is_live else COARSE_UPDATE_INTERVAL_S
        self._due_s_by_site[site.key] = time.monotonic() + interval_s
        payloads = {state_topic: msgspec.json.encode(_build_state(current if is_live else None))}
        if is_live:
            serial_number = compute_digest(source.entry.source_key, site.id)
            components = _build_components(list(activity.kw), state_topic)
            payloads[config_topic] = msgspec.json.encode(
                build_discovery_message(topics, site, serial_number, components, state_topic)
            )
        return payloads


def _build_state(current: CurrentState | None) -> dict[str, Any]:
    """Return the state message. Home Assistant shows a value that it lacks as unknown."""
    appliances = current.appliances if current else {}
    states = {slugify_name(category): state for category, state in appliances.items()}
    return {
        "load_w": round(1000 * current.load_kw) if current else None,
        "power_w": {slug: round(1000 * state.kw) for slug, state in states.items()},
        "running": {slug: "ON" if state.is_running else "OFF" for slug, state in states.items()},
        "since": {
            slug: format_iso_utc(state.since_s) for slug, state in states.items() if state.since_s
        },
    }


def _build_components(categories: list[str], state_topic: str) -> dict[str, dict[str, Any]]:
    power_sensor = {"platform": "sensor", "suggested_display_precision": 0, **POWER_SENSOR}
    components = {
        "load": {"name": "Total power", "value_template": "{{ value_json.load_w }}", **power_sensor}
    }
    for category in categories:
        slug, title = slugify_name(category), get_category_title(category)
        components[f"power_{slug}"] = {
            "name": f"{title} power",
            "value_template": f"{{{{ value_json.power_w.get('{slug}') }}}}",
            **power_sensor,
        }
        if category != OTHER:
            since = f"value_json.since.get('{slug}')"
            components[f"running_{slug}"] = {
                "platform": "binary_sensor",
                "name": f"{title} running",
                "device_class": "running",
                "value_template": f"{{{{ value_json.running.get('{slug}') }}}}",
                "json_attributes_topic": state_topic,
                "json_attributes_template": f"{{{{ {{'since': {since}}} | tojson }}}}",
            }
    return components
