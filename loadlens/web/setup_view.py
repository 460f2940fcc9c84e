"""The set-up page: the broker, its meters, the sites, the tariff and the outputs."""

from functools import cache
from hashlib import sha256
from typing import Any, NamedTuple
from zoneinfo import available_timezones

from loadlens.config.settings import Config
from loadlens.decoding.presets import load_presets
from loadlens.errors import InputError
from loadlens.models.categories import get_category_title
from loadlens.models.channels import BATTERY, EXPORT, MAINS, SOLAR
from loadlens.models.homes import CATEGORIES
from loadlens.setup.channel_assignment import is_fleet, propose_unique_channel
from loadlens.setup.config_editor import ConfigEditor
from loadlens.setup.config_file import is_writable
from loadlens.setup.meter_detection import DetectedMeter
from loadlens.setup.meter_scan import MeterScan
from loadlens.web.rendering import render_template
from loadlens.web.requests import PageRequest, RequestError

MAX_LISTED_METERS, MAX_LISTED_TOPICS, MAX_LISTED_SITES = 100, 300, 50
APPLIANCES = [name for name in CATEGORIES if name != "other"]
CHANNEL_TITLES = {
    MAINS: "The whole home (grid meter)",
    SOLAR: "Solar generation",
    EXPORT: "Export to the grid",
    BATTERY: "Home battery",
} | {name: get_category_title(name) for name in APPLIANCES}


class MeterRow(NamedTuple):
    """A detected meter, with the names proposed for it in a home and in a building."""

    id: str
    meter: DetectedMeter
    is_in_use: bool
    channel: str
    variable: str


def get_config_editor(request: PageRequest) -> ConfigEditor:
    """Return the editor of `request`, or raise RequestError."""
    if request.config_editor is None:
        raise RequestError(404, "No settings here", "This page is served without a config file.")
    return request.config_editor


@cache
def get_meter_scan(editor: ConfigEditor) -> MeterScan:
    """Return the one scan of the daemon that owns `editor`."""
    return MeterScan()


def get_meter_id(meter: DetectedMeter) -> str:
    """Return the identifier of `meter` in the form, which stays the same during a scan."""
    return sha256(f"{meter.name} {meter.keys['topic']}".encode()).hexdigest()[:12]


def render_setup(request: PageRequest) -> str:
    """Render the set-up page from the config file. It never contains a secret."""
    editor = get_config_editor(request)
    try:
        config = editor.read_draft().config
    except InputError as error:
        raise RequestError(409, "The config file has an error", str(error)) from None
    return request.render_page(
        "setup.html",
        name="Settings" if config.entries else "Set up",
        config=config,
        config_path=editor.path.absolute(),
        is_writable=is_writable(editor.path),
        saved_section=request.parameters.get("saved"),
        entries=config.entries[:MAX_LISTED_SITES],
        tariff=max(config.tariff, key=lambda tariff: tariff.start, default=None),
        timezones=sorted(available_timezones()),
        topics=get_meter_scan(editor).list_topics()[:MAX_LISTED_TOPICS],
        presets=sorted(load_presets()),
        APPLIANCES=APPLIANCES,
        **_build_scan_context(editor, config),
    )


def render_scan(request: PageRequest) -> dict[str, Any]:
    """Return the HTML of the meters that have been found, and whether the scan continues."""
    context = _build_scan_context(get_config_editor(request), request.config)
    html = render_template("setup_meter_rows.html", **context)
    return {"html": html, "running": context["scan"].is_running}


def _build_scan_context(editor: ConfigEditor, config: Config) -> dict[str, Any]:
    scan = get_meter_scan(editor)
    meters = scan.detect_meters(config.timezone)[:MAX_LISTED_METERS]
    used_topics = {
        topic
        for entry in config.entries
        for meter in entry.meters.values()
        for topic in meter.topic
    }
    rows = []
    for meter in meters:
        is_in_use = not used_topics.isdisjoint([*meter.topics, str(meter.keys["topic"])])
        channel = None if is_in_use else propose_unique_channel(meter, meters)
        if meter is meters[0] and not (channel or config.entries):
            channel = MAINS
        is_compatible = is_fleet(meter) == is_fleet(meters[0]) and not meter.missing_keys
        channel = channel if channel == MAINS or is_compatible else None
        variable = "electricity" if channel == MAINS else channel
        rows.append(MeterRow(get_meter_id(meter), meter, is_in_use, channel or "", variable or ""))
    return {"scan": scan, "meter_rows": rows, "CHANNEL_TITLES": CHANNEL_TITLES}
