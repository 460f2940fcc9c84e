"""Changes to the `[[home]]` and `[[building]]` entries of a draft."""

from collections.abc import Collection, Mapping
from typing import Any

from loadlens.config.sites import SiteConfig, SiteKind
from loadlens.config.topics import fill_id_placeholder
from loadlens.errors import InputError
from loadlens.models.channels import BUILT_IN_CHANNELS, MAINS
from loadlens.setup.config_draft import ConfigDraft
from loadlens.setup.toml_editing import Tables


def add_meters(
    draft: ConfigDraft, kind: SiteKind, site_id: str, meters: Mapping[str, Tables]
) -> None:
    """Set `meters`, by channel, in the entry `site_id`, which is created if it does not exist."""
    entries = draft.tables.setdefault(kind, [])
    matches = [entry for entry in entries if entry["id"] == site_id]
    if len(matches) > 1:
        raise InputError(f"several entries have the id {site_id}. Edit the config file")
    if not matches:
        if kind == "home" and MAINS not in meters:
            raise InputError("a new home needs a meter for the whole home (mains)")
        matches = [{"id": site_id}]
        entries += matches
    for channel in sorted(meters, key=lambda name: name != MAINS):
        _get_meter_table(matches[0], kind, channel)[channel] = meters[channel]
    if absent := matches[0].get("absent"):
        set_or_delete(matches[0], "absent", [name for name in absent if name not in meters])


def remove_meter(draft: ConfigDraft, source_key: str, channel: str) -> None:
    """Remove the meter `channel` from the entry with `source_key`."""
    entry = find_entry(draft, source_key)
    if channel not in entry.meters:
        raise InputError(f"{entry.id} has no meter {channel[:200]!r}. Reload the page")
    keys = get_entry_keys(draft, entry)
    del _get_meter_table(keys, entry.kind, channel)[channel]
    set_or_delete(keys, "submeters", keys.get("submeters"))


def remove_site(draft: ConfigDraft, source_key: str) -> None:
    """Remove the entry with `source_key`. Its results stay in the store."""
    entry = find_entry(draft, source_key)
    entries = draft.tables[entry.kind]
    entries.remove(get_entry_keys(draft, entry))
    set_or_delete(draft.tables, entry.kind, entries)


def set_absent(
    draft: ConfigDraft, site_id: str, categories: Collection[str], source_key: str = ""
) -> None:
    """Set `absent` of the home `site_id`. A home of a fleet gets a copy of the fleet's entry."""
    entry = draft.config.find_entry(site_id, source_key)
    if entry is None or entry.kind != "home":
        raise InputError(f"the config has no home {site_id[:200]!r}")
    keys = get_entry_keys(draft, entry)
    if set(categories) == set(keys.get("absent", ())):
        return
    if entry.id != site_id:
        keys = _fill_placeholders(keys, entry.id, site_id) | {"id": site_id}
        draft.tables["home"].append(keys)
    set_or_delete(keys, "absent", sorted(set(categories)))


def find_entry(draft: ConfigDraft, source_key: str) -> SiteConfig:
    """Return the entry with `source_key`, or raise InputError."""
    for entry in draft.config.entries:
        if entry.source_key == source_key:
            return entry
    raise InputError("that site has changed in the config. Reload the page")


def get_entry_keys(draft: ConfigDraft, entry: SiteConfig) -> Tables:
    """Return the editable keys of `entry`, which belongs to `draft.config`."""
    keys: Tables = draft.tables[entry.kind][getattr(draft.config, entry.kind).index(entry)]
    return keys


def set_or_delete(table: Tables, key: str, value: Any) -> None:
    """Set `key` in `table`, or delete it if `value` is None or empty."""
    if value in (None, "", [], {}):
        table.pop(key, None)
    else:
        table[key] = value


def _get_meter_table(keys: Tables, kind: SiteKind, channel: str) -> Tables:
    if kind == "home" and channel in BUILT_IN_CHANNELS:
        return keys
    table: Tables = keys.setdefault("submeters" if kind == "home" else "variables", {})
    return table


def _fill_placeholders(value: Any, id_template: str, site_id: str) -> Any:
    if isinstance(value, dict):
        return {key: _fill_placeholders(item, id_template, site_id) for key, item in value.items()}
    if isinstance(value, list):
        return [_fill_placeholders(item, id_template, site_id) for item in value]
    return fill_id_placeholder(value, id_template, site_id) if isinstance(value, str) else value
