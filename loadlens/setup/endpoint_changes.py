"""Changes to the broker and the outputs of a draft. A secret never follows a change of address."""

import re
from collections.abc import Mapping, Sequence

from loadlens.config.endpoints import MqttConfig, read_secret
from loadlens.errors import InputError
from loadlens.setup.config_draft import ConfigDraft
from loadlens.setup.site_changes import set_or_delete

# The keys of each table that the page sets: plain values, and secrets, which go into `*_file`.
PLAIN_KEYS = {
    "mqtt": ("url", "username"),
    "influxdb": ("url", "database", "username", "org", "bucket"),
    "home_assistant": ("url",),
}
SECRET_KEYS = {
    "mqtt": ("password", "ca", "cert", "key"),
    "influxdb": ("password", "token", "ca"),
    "home_assistant": ("token", "ca"),
}
MAX_NOTIFICATION_URLS = 5
# Other Apprise services and parameters can name a local file, socket or template.
NOTIFICATION_SCHEMES = (
    *("ntfy", "ntfys", "tgram", "mailto", "mailtos", "json", "jsons", "form", "forms"),
    *("gotify", "gotifys", "pover", "discord", "slack", "signal", "signals"),
)
NOTIFICATION_PARAMETERS = (
    *("to", "cc", "from", "name", "smtp", "user", "pass", "token", "auth", "mode"),
    *("priority", "method"),
)


def set_endpoint(draft: ConfigDraft, name: str, fields: Mapping[str, str]) -> None:
    """Set the PLAIN_KEYS and SECRET_KEYS of the table `name` to `fields`.

    An empty secret keeps the stored one, but only if the URL (and for a password, the user name)
    is unchanged.
    """
    table = draft.tables.setdefault(name, {})
    previous_url = table.get("url", MqttConfig().url if name == "mqtt" else "").rstrip("/")
    previous_username = table.get("username")
    for key in PLAIN_KEYS[name]:
        set_or_delete(table, key, fields.get(key, "").strip())
    if name != "home_assistant" and "url" not in table:
        raise InputError(f"{name}.url: give the address")
    is_new_url = table.get("url", "").rstrip("/") != previous_url
    for key in SECRET_KEYS[name]:
        is_password = key == "password"
        is_usable = "url" in table and (not is_password or "username" in table)
        is_stale = is_new_url or (is_password and table.get("username") != previous_username)
        if is_stale or not is_usable:
            table.pop(f"{key}_file", None)
        # Without a file, even an empty one, the secret in the environment would be sent.
        must_mask = is_stale and bool(read_secret(f"{name}.{key}", None))
        if is_usable and (fields.get(key) or must_mask):
            table[f"{key}_file"] = draft.add_secret(f"{name}-{key}", fields.get(key, ""))


def set_notifications(draft: ConfigDraft, urls: Sequence[str], *, weekly_summary: bool) -> None:
    """Enable notifications. `urls` replace all stored ones, unless there are none."""
    if len(urls) > MAX_NOTIFICATION_URLS:
        raise InputError(f"give at most {MAX_NOTIFICATION_URLS} URLs here, or edit the config")
    for number, url in enumerate(urls, start=1):
        _validate_notification_url(url, number)
    if not urls and "notifications" not in draft.tables:
        raise InputError("give at least one URL, such as ntfys://ntfy.sh/TOPIC")
    table = draft.tables.setdefault("notifications", {})
    if urls:
        table["urls_file"] = draft.add_secret("notification-urls", "\n".join(urls) + "\n")
    set_or_delete(table, "weekly_summary", weekly_summary or None)


def _validate_notification_url(url: str, number: int) -> None:
    remedy = "For others, set notifications.urls_file in the config"
    scheme, separator, _ = url.partition("://")
    if not separator or scheme not in NOTIFICATION_SCHEMES or not url.isprintable():
        schemes = ", ".join(f"{scheme}://" for scheme in NOTIFICATION_SCHEMES)
        raise InputError(f"URL {number} must start with one of {schemes}. {remedy}")
    for parameter in filter(None, re.split(r"[?&;]", url.partition("?")[2])):
        if parameter.partition("=")[0] not in NOTIFICATION_PARAMETERS:
            names = ", ".join(NOTIFICATION_PARAMETERS)
            raise InputError(f"URL {number} may have only the parameters {names}. {remedy}")
