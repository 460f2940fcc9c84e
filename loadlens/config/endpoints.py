"""Config tables for external endpoints: MQTT, InfluxDB, Home Assistant, notifications, web."""

import os
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from loadlens.errors import InputError
from loadlens.models.config_paths import resolve_config_path


def _resolve_secret_path(path: Path, info: ValidationInfo) -> Path:
    credentials_directory = os.environ.get("CREDENTIALS_DIRECTORY")
    if credentials_directory and Path(credentials_directory, path).exists():
        return Path(credentials_directory, path)
    return resolve_config_path(path, info)


SecretPath = Annotated[Path, AfterValidator(_resolve_secret_path)]


class ConfigTable(BaseModel):
    """Base class of config tables: immutable, with unknown keys rejected."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


def read_secret(key: str, path: Path | None) -> str | None:
    """Return the secret `key` from the file `path`, or from `LOADLENS_<KEY>` if `path` is None.

    Secrets are read on demand, so that commands that only open the store do not need them.
    """
    if path is None:
        return os.environ.get("LOADLENS_" + key.replace(".", "_").upper()) or None
    try:
        return path.read_text(encoding="utf-8-sig").rstrip("\r\n")
    except OSError as error:
        raise InputError(f"{key}_file: cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{key}_file: {path} is not UTF-8 text") from None


def _validate_url(url: str, schemes: tuple[str, str], example: str) -> str:
    if "@" in url or "?" in url:
        raise ValueError("the URL must not contain credentials; use password_file or token_file")
    try:
        parts = urlsplit(url)
        if parts.scheme in schemes and parts.hostname and parts.port != 0:
            return url.rstrip("/")
    except ValueError:
        pass
    raise ValueError(f"start with {schemes[0]}:// or {schemes[1]}://, as in {example}")


class MqttConfig(ConfigTable):
    """The `[mqtt]` table."""

    url: str = "mqtt://127.0.0.1:1883"
    username: str | None = None
    password_file: SecretPath | None = None
    ca_file: SecretPath | None = None
    cert_file: SecretPath | None = None
    key_file: SecretPath | None = None
    client_id: Annotated[str, Field(min_length=1, max_length=256)] | None = None
    protocol: Literal["auto", "5", "3.1.1"] = "auto"

    @field_validator("url")
    @classmethod
    def _validate_broker_url(cls, url: str) -> str:
        return _validate_url(url, ("mqtt", "mqtts"), "mqtt://127.0.0.1:1883")

    @model_validator(mode="after")
    def _validate_key_combinations(self) -> Self:
        if not self.uses_tls and (self.ca_file or self.cert_file):
            raise ValueError("ca_file and cert_file need a url that starts with mqtts://")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        if self.password_file and self.username is None:
            raise ValueError("password_file needs username")
        return self

    @property
    def uses_tls(self) -> bool:
        return urlsplit(self.url).scheme == "mqtts"

    @property
    def host(self) -> str:
        return str(urlsplit(self.url).hostname)

    @property
    def port(self) -> int:
        return urlsplit(self.url).port or (8883 if self.uses_tls else 1883)

    def read_password(self) -> str | None:
        """Return the broker password, or None if none is configured."""
        return read_secret("mqtt.password", self.password_file)


class InfluxConfig(ConfigTable):
    """The `[influxdb]` table."""

    url: str
    database: str | None = None
    username: str | None = None
    password_file: SecretPath | None = None
    org: str | None = None
    bucket: str | None = None
    token_file: SecretPath | None = None
    ca_file: SecretPath | None = None
    detail: Literal["hourly", "daily"] = "hourly"
    amendments: Literal["auto", "overwrite", "reverse", "append"] = "auto"

    @field_validator("url")
    @classmethod
    def _validate_server_url(cls, url: str) -> str:
        return _validate_url(url, ("http", "https"), "http://127.0.0.1:8086")

    @model_validator(mode="after")
    def _validate_key_combinations(self) -> Self:
        if bool(self.database) == bool(self.bucket):
            raise ValueError("give either database (InfluxDB 1.x) or bucket (2.x and 3)")
        if self.password_file and self.username is None:
            raise ValueError("password_file needs username")
        return self

    def read_password(self) -> str | None:
        """Return the InfluxDB 1.x password, or None if none is configured."""
        return read_secret("influxdb.password", self.password_file)

    def read_token(self) -> str | None:
        """Return the API token, or None if none is configured."""
        token = read_secret("influxdb.token", self.token_file)
        return token and token.strip()


class HomeAssistantConfig(ConfigTable):
    """The `[home_assistant]` table."""

    discovery_prefix: Annotated[str, Field(pattern=r"^[\w-]+(/[\w-]+)*$")] = "homeassistant"
    url: str | None = None
    token_file: SecretPath | None = None
    ca_file: SecretPath | None = None

    @field_validator("url")
    @classmethod
    def _validate_server_url(cls, url: str | None) -> str | None:
        example = "http://homeassistant.local:8123"
        return None if url is None else _validate_url(url, ("http", "https"), example)

    @model_validator(mode="after")
    def _validate_key_combinations(self) -> Self:
        if self.token_file and not self.url:
            raise ValueError("token_file needs url")
        if self.ca_file and urlsplit(self.url or "").scheme != "https":
            raise ValueError("ca_file needs a url that starts with https://")
        return self

    def read_token(self) -> str:
        """Return the long-lived access token. Raises InputError if it is missing or empty."""
        if token := (read_secret("home_assistant.token", self.token_file) or "").strip():
            return token
        raise InputError(
            "home_assistant.token_file: url needs an administrator's long-lived access token. "
            "Specify a file that contains one, or set LOADLENS_HOME_ASSISTANT_TOKEN"
        )


class NotificationsConfig(ConfigTable):
    """The `[notifications]` table."""

    urls_file: SecretPath | None = None
    weekly_summary: bool = False
    max_per_hour: Annotated[int, Field(ge=1, le=3600)] = 6
    page_url: str | None = None

    @field_validator("page_url")
    @classmethod
    def _validate_page_url(cls, url: str | None) -> str | None:
        example = "http://gateway.local:8321"
        return None if url is None else _validate_url(url, ("http", "https"), example)

    def read_urls(self) -> list[str]:
        """Return the services' Apprise URLs. Raises InputError if there is none."""
        lines = (read_secret("notifications.urls", self.urls_file) or "").splitlines()
        if urls := [url for url in map(str.strip, lines) if url and not url.startswith("#")]:
            return list(dict.fromkeys(urls))
        raise InputError(
            "notifications.urls_file: no service is configured. Specify a file with one Apprise "
            "URL per line, such as ntfys://ntfy.sh/TOPIC, or set LOADLENS_NOTIFICATIONS_URLS"
        )


class WebConfig(ConfigTable):
    """The `[web]` table."""

    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8321
    password_file: SecretPath | None = None

    @property
    def is_loopback(self) -> bool:
        try:
            return ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def read_password(self) -> str | None:
        """Return the password. Raises InputError if it is required and empty or missing."""
        password = read_secret("web.password", self.password_file)
        if not password and (self.password_file or not self.is_loopback):
            raise InputError(
                f"web.password_file: a page on {self.host} needs a password. "
                "Specify a file that contains one, or set LOADLENS_WEB_PASSWORD"
            )
        return password
