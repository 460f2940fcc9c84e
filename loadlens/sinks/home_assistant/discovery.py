"""The topics, discovery messages and state messages of Home Assistant's MQTT integration."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any
from zlib import crc32

import msgspec

from loadlens.config.topics import STATE_TOPIC_PREFIX
from loadlens.models.categories import get_category_title
from loadlens.store.sites import Site

ONLINE, OFFLINE = b"online", b"offline"
TOTAL_SENSOR = {
    "platform": "sensor",
    # With total_increasing, any decrease would count as a meter reset.
    "state_class": "total",
    # Home Assistant ignores an empty result.
    "last_reset_value_template": "{{ value_json.get('last_reset') or '' }}",
    "suggested_display_precision": 2,
}
ENERGY_SENSOR = {**TOTAL_SENSOR, "device_class": "energy", "unit_of_measurement": "kWh"}
COST_SENSOR = {**TOTAL_SENSOR, "device_class": "monetary"}
POWER_SENSOR = {"device_class": "power", "unit_of_measurement": "W", "state_class": "measurement"}
VERSION = version("loadlens")


class PublishedTotals(msgspec.Struct, kw_only=True):
    """The running totals in a state message, by the slug of each category."""

    kwh: dict[str, float] = {}
    cost: dict[str, float] = {}
    until_s: int | None = None  # the end of the last counted hour; older versions omit it
    last_reset: str | None = None  # when the totals last restarted from zero, if they ever did


@dataclass(frozen=True)
class SiteState:
    """The values of one site's entities. `alerts` has the messages of its open alerts."""

    totals: PublishedTotals
    categories: list[str]
    always_on_w: float | None
    alerts: list[str]

    def build_payload(self) -> dict[str, Any]:
        """Return the state message, which the templates in the discovery message parse."""
        return {
            **msgspec.structs.asdict(self.totals),
            "always_on_w": self.always_on_w,
            "problem": "ON" if self.alerts else "OFF",
            "attributes": {"alerts": self.alerts},
        }


@dataclass(frozen=True)
class Topics:
    """The MQTT topics and device ids of one installation."""

    discovery_prefix: str
    installation_id: str

    @property
    def birth(self) -> str:
        """The topic on which Home Assistant announces that it has started."""
        return f"{self.discovery_prefix}/status"

    @property
    def availability(self) -> str:
        """The topic on which the daemon is `online` or `offline`."""
        return f"{STATE_TOPIC_PREFIX}{self.installation_id}"

    def get_state_topic(self, site_id: str, *, live: bool = False) -> str:
        """Return the topic of the state message of the site's hourly or `live` sensors."""
        return f"{self.availability}/{slugify_name(site_id)}{'/live' if live else ''}"

    def get_device_id(self, site_id: str) -> str:
        """Return the site's device identifier, which is also the prefix of its entity ids."""
        return f"{self.installation_id}_{slugify_name(site_id)}"

    def get_config_topic(self, site_id: str, *, live: bool = False) -> str:
        """Return the topic of the discovery message of the site's hourly or `live` sensors."""
        object_id = f"{self.get_device_id(site_id)}{'-live' if live else ''}"
        return f"{self.discovery_prefix}/device/{object_id}/config"


def slugify_name(name: str) -> str:
    """Make `name` safe in topics, ids and templates. A checksum keeps altered names distinct."""
    slug = re.sub(r"[^a-z0-9_]", "_", name.lower())
    return name if slug == name else f"{slug}-{crc32(name.encode()):08x}"


def _build_total_sensors(state: SiteState, currency: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the key and the component of each energy and cost sensor."""
    cost_sensor = COST_SENSOR | ({"unit_of_measurement": currency} if currency else {})
    for category in state.categories:
        slug, title = slugify_name(category), get_category_title(category)
        for field, totals, name, sensor in (
            ("kwh", state.totals.kwh, title, ENERGY_SENSOR),
            ("cost", state.totals.cost, f"{title} cost", cost_sensor),
        ):
            if slug in totals:
                template = f"{{{{ value_json.{field}['{slug}'] }}}}"
                yield f"{field}_{slug}", {"name": name, "value_template": template, **sensor}


def build_device_config(
    topics: Topics, site: Site, serial_number: str, state: SiteState, currency: str
) -> dict[str, Any]:
    """Return the discovery message of `site`, with sensors for the totals in `state`."""
    components = dict(_build_total_sensors(state, currency))
    if site.kind == "home":
        template = "{{ value_json.always_on_w }}"
        components["always_on"] = {
            "platform": "sensor",
            "name": "Always-on load",
            "value_template": template,
            **POWER_SENSOR,
        }
    components["alerts"] = {
        "platform": "binary_sensor",
        "name": "Alerts",
        "device_class": "problem",
        "value_template": "{{ value_json.problem }}",
        "json_attributes_topic": topics.get_state_topic(site.id),
        "json_attributes_template": "{{ value_json.attributes | tojson }}",
    }
    state_topic = topics.get_state_topic(site.id)
    return build_discovery_message(topics, site, serial_number, components, state_topic)


def build_discovery_message(
    topics: Topics,
    site: Site,
    serial_number: str,
    components: dict[str, dict[str, Any]],
    state_topic: str,
) -> dict[str, Any]:
    """Return a message that adds `components`, which read `state_topic`, to the site's device."""
    device_id = topics.get_device_id(site.id)
    return {
        "device": {
            "identifiers": [device_id],
            "name": site.id,
            "manufacturer": "loadlens",
            "serial_number": serial_number,
        },
        "origin": {"name": "loadlens", "sw_version": VERSION},
        "components": {
            key: {**component, "unique_id": f"{device_id}_{key}"}
            for key, component in components.items()
        },
        "state_topic": state_topic,
        "availability_topic": topics.availability,
        "qos": 1,
    }
