"""The handlers of the set-up page's forms. Each reads only the fields that it names."""

from collections.abc import Callable
from datetime import date
from math import isfinite
from typing import Any

from pydantic import ValidationError

from loadlens.config.settings import Config, format_validation_error
from loadlens.config.sites import SiteKind
from loadlens.config.topics import ID_PLACEHOLDER
from loadlens.errors import InputError
from loadlens.setup import endpoint_changes, site_changes
from loadlens.setup.channel_assignment import is_fleet
from loadlens.setup.checks import check_notifications
from loadlens.setup.config_draft import ConfigDraft
from loadlens.setup.meter_detection import DetectedMeter
from loadlens.setup.tariff_changes import TariffFields, set_tariff
from loadlens.setup.toml_editing import CommentedTable, Tables, parse_toml_value
from loadlens.web.requests import PageRequest
from loadlens.web.setup_view import get_config_editor, get_meter_id, get_meter_scan
from loadlens.web.week_calendar import build_site_url

MANUAL_METER_KEYS = ("preset", "topic", "kind", "unit", "value", "time", "period")
OUTPUT_TABLES = ("influxdb", "home_assistant", "notifications")


def submit_broker(request: PageRequest) -> str:
    """Save the time zone, and the broker if it accepts a connection. Start to look for meters."""
    editor, fields = get_config_editor(request), request.parameters
    draft = editor.read_draft()
    draft.tables["timezone"] = fields.get("timezone", "").strip()
    endpoint_changes.set_endpoint(draft, "mqtt", fields)
    topic_filter = fields.get("topic_filter", "").strip() or "#"
    editor.save_draft(
        draft, lambda config: get_meter_scan(editor).start_sampling(config.mqtt, topic_filter)
    )
    return "setup?saved=broker#meters"


def submit_detected_meters(request: PageRequest) -> str:
    """Add the detected meters that were given a name to a site, and open its page."""
    editor, fields = get_config_editor(request), request.parameters
    kind, scan = _parse_site_kind(request), get_meter_scan(editor)
    meters: dict[str, DetectedMeter] = {}
    for meter in scan.detect_meters(request.config.timezone):
        if channel := fields.get(f"{kind}-{get_meter_id(meter)}", "").strip():
            if channel in meters:
                raise InputError(f"Two meters are set to {channel}. Choose one of them.")
            meters[channel] = _fill_missing_keys(request, meter)
    if not meters:
        raise InputError("Say what at least one meter measures, or look for meters again.")
    site_id = fields.get("site", "").strip()
    if any(map(is_fleet, meters.values())) and ID_PLACEHOLDER not in site_id:
        site_id = ID_PLACEHOLDER
    tables = {
        channel: CommentedTable(meter.keys, ". ".join(filter(None, (meter.title, meter.warning))))
        for channel, meter in meters.items()
    }
    url = _add_meters(request, kind, site_id, dict(tables))
    scan.discard_messages()
    return url


def submit_manual_meter(request: PageRequest) -> str:
    """Add the meter that the fields describe to a site."""
    fields, kind = request.parameters, _parse_site_kind(request)
    keys = {key: value for key in MANUAL_METER_KEYS if (value := fields.get(key, "").strip())}
    meters: dict[str, Tables] = {fields.get("channel", "").strip(): CommentedTable(keys, "")}
    _add_meters(request, kind, fields.get("site", "").strip(), meters)
    return "setup?saved=sites#sites"


def submit_site(request: PageRequest) -> str:
    """Change the entry `source`: its appliances or holidays, or remove it or one of its meters."""
    fields = request.parameters

    def change_site(draft: ConfigDraft) -> None:
        source_key = fields.get("source", "")
        entry = site_changes.find_entry(draft, source_key)
        if "remove_site" in fields:
            site_changes.remove_site(draft, source_key)
        elif "remove_meter" in fields:
            site_changes.remove_meter(draft, source_key, fields["remove_meter"])
        elif entry.kind == "home":
            absent = sorted(set(fields.getlist("absent")))
            site_changes.set_or_delete(site_changes.get_entry_keys(draft, entry), "absent", absent)
        else:
            holidays = fields.get("holidays", "").replace(",", " ").split()
            keys = site_changes.get_entry_keys(draft, entry)
            site_changes.set_or_delete(keys, "holidays", list(map(parse_toml_value, holidays)))

    return _save_change(request, "sites", change_site)


def submit_tariff(request: PageRequest) -> str:
    """Change the latest tariff, or add one with a new start date."""
    fields = request.parameters
    prices = [_parse_price(text) for text in fields.getlist("period_price")]
    tariff = TariffFields(
        request.parse_parameter("start", date.fromisoformat, "a date such as 2027-01-01"),
        _parse_price(fields.get("price", "")),
        _parse_price(fields.get("export_price", "")),
        _parse_price(fields.get("standing_charge_per_day", "")),
        _parse_price(fields.get("demand_price_per_kw", "")),
        fields.get("dynamic_topic", "").strip(),
        list(zip(fields.getlist("period_from"), fields.getlist("period_to"), prices, strict=False)),
    )
    currency = fields.get("currency", "").strip()
    return _save_change(request, "tariff", lambda draft: set_tariff(draft, currency, tariff))


def submit_output(request: PageRequest) -> str:
    """Set or remove the output `table`, or send a test notification."""
    fields = request.parameters
    table = request.require_parameter(
        "table", lambda name: OUTPUT_TABLES[OUTPUT_TABLES.index(name)], " or ".join(OUTPUT_TABLES)
    )
    if "test" in fields:
        _verify_notifications(request.config, notify=True)
        return "setup?saved=test#notifications"

    def change_output(draft: ConfigDraft) -> None:
        if "remove" in fields:
            draft.tables.pop(table, None)
        elif table == "notifications":
            urls, has_summary = fields.get("urls", "").split(), "weekly_summary" in fields
            endpoint_changes.set_notifications(draft, urls, weekly_summary=has_summary)
        else:
            endpoint_changes.set_endpoint(draft, table, fields)

    def verify_output(config: Config) -> None:
        if table == "notifications":
            _verify_notifications(config, notify=False)
        elif table == "home_assistant" and config.home_assistant and config.home_assistant.url:
            config.home_assistant.read_token()

    return _save_change(request, table, change_output, verify_output)


def _save_change(
    request: PageRequest,
    section: str,
    change: Callable[[ConfigDraft], None],
    verify: Callable[[Config], None] | None = None,
) -> str:
    editor = get_config_editor(request)
    change(draft := editor.read_draft())
    editor.save_draft(draft, verify)
    return f"setup?saved={section}#{section}"


def _add_meters(
    request: PageRequest, kind: SiteKind, site_id: str, meters: dict[str, Tables]
) -> str:
    editor = get_config_editor(request)
    site_changes.add_meters(draft := editor.read_draft(), kind, site_id, meters)
    draft.sampled_messages = get_meter_scan(editor).list_live_messages()
    editor.save_draft(draft)
    return "sites" if ID_PLACEHOLDER in site_id else build_site_url(site_id)


def _verify_notifications(config: Config, *, notify: bool) -> None:
    results = check_notifications(config.notifications, notify=notify)
    if failures := [result.message for result in results if result.status == "FAIL"]:
        raise InputError("; ".join(failures))


def _fill_missing_keys(request: PageRequest, meter: DetectedMeter) -> DetectedMeter:
    keys: dict[str, Any] = {}
    for key, description in meter.missing_keys.items():
        if not (text := request.parameters.get(f"{key}-{get_meter_id(meter)}", "").strip()):
            raise InputError(f"{meter.name} needs {key}: {description}")
        keys[key] = parse_toml_value(text)
    try:
        return meter.merge_keys(keys) if keys else meter
    except ValidationError as error:
        raise InputError(f"{meter.name}: {format_validation_error(error.errors()[0])}") from None


def _parse_site_kind(request: PageRequest) -> SiteKind:
    kinds: dict[str, SiteKind] = {"home": "home", "building": "building"}
    return request.require_parameter("site_kind", kinds.__getitem__, "home or building")


def _parse_price(text: str) -> float | None:
    if not text.strip():
        return None
    try:
        if isfinite(price := float(text)):
            return price
    except ValueError:
        pass
    raise InputError(f"“{text[:40]}” is not a price. Give a number such as 0.32.")
