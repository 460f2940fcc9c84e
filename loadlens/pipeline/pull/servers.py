"""The address and credentials of a history server. A secret is sent only to its own address."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, override

from pydantic import ValidationError

from loadlens.config.endpoints import ConfigTable, HomeAssistantConfig, InfluxConfig
from loadlens.config.settings import Config, format_validation_error
from loadlens.errors import InputError
from loadlens.pipeline.pull.series import HistorySource
lazy from loadlens.pipeline.pull.home_assistant_source import HomeAssistantSource
lazy from loadlens.pipeline.pull.influx_source import InfluxSource


@dataclass(frozen=True)
class ServerOptions:
    """The command-line options that override the config's table for the server."""

    url: str | None = None
    database: str | None = None
    username: str | None = None
    password_file: Path | None = None
    token_file: Path | None = None
    ca_file: Path | None = None

    def is_for_url(self, configured_url: str | None) -> bool:
        """Return whether these options address `configured_url`."""
        return (
            configured_url is not None
            and (self.url or configured_url).rstrip("/") == configured_url
        )


class _UnconfiguredInflux(InfluxConfig):
    """Another server than the config's, to which the environment's secrets do not belong."""

    @override
    def read_password(self) -> str | None:
        return super().read_password() if self.password_file else None

    @override
    def read_token(self) -> str | None:
        return super().read_token() if self.token_file else None


def open_source(name: str, config: Config, options: ServerOptions) -> HistorySource:
    """Connect to the server `name`, "influxdb" or "home-assistant", of `config` and `options`."""
    if name == "influxdb":
        return InfluxSource(_resolve_influx(config.influxdb, options))
    server = _resolve_home_assistant(config.home_assistant, options)
    return HomeAssistantSource(server, server.read_token())


def _resolve_influx(configured: InfluxConfig | None, options: ServerOptions) -> InfluxConfig:
    if configured and not options.is_for_url(configured.url):
        configured = None
    values = configured.model_dump() if configured else {}
    values |= {key: value for key, value in vars(options).items() if value is not None}
    name = values.get("database") or values.get("bucket")
    if not (name and values.get("url")):
        raise InputError("--from influxdb needs --url and --database, or [influxdb] in the config")
    # `bucket` selects token authentication, and `database` a password.
    uses_token = options.token_file or (values.get("bucket") and not options.username)
    values |= dict.fromkeys(("database", "bucket", "org"))  # InfluxQL takes the token's org
    values["bucket" if uses_token else "database"] = name
    return _validate_table(InfluxConfig if configured else _UnconfiguredInflux, values)


def _resolve_home_assistant(
    configured: HomeAssistantConfig | None, options: ServerOptions
) -> HomeAssistantConfig:
    if options.database or options.username or options.password_file:
        raise InputError("--database, --username and --password-file are only for --from influxdb")
    values = {key: value for key, value in vars(options).items() if value is not None}
    if configured and options.is_for_url(configured.url):
        values = configured.model_dump() | values
    elif not (options.url and options.token_file):
        raise InputError(
            "--from home-assistant needs --url and --token-file, a file with a long-lived access "
            "token. The config's token is only sent to the url in [home_assistant]"
        )
    return _validate_table(HomeAssistantConfig, values)


def _validate_table[Table: ConfigTable](table_type: type[Table], values: dict[str, Any]) -> Table:
    # A relative path would be looked up among systemd's credentials, which belong to the config.
    paths = {key: value.absolute() for key, value in values.items() if isinstance(value, Path)}
    try:
        return table_type.model_validate(values | paths)
    except ValidationError as error:
        raise InputError(format_validation_error(error.errors()[0])) from None
