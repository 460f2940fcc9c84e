"""The config file's schema and loader. docs/configuration.md documents the keys."""

import os
import tomllib
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo

from pydantic import Field, ValidationError, ValidationInfo, model_validator

from loadlens.config import service_account
from loadlens.config.buildings import BuildingConfig
from loadlens.config.endpoints import (
    HomeAssistantConfig,
    InfluxConfig,
    MqttConfig,
    NotificationsConfig,
    WebConfig,
)
from loadlens.config.homes import HomeConfig
from loadlens.config.sites import SiteConfig
from loadlens.config.tariffs import TariffSettings
from loadlens.config.topics import compile_id_pattern
from loadlens.decoding.plan import SitePlan, build_site_plan
from loadlens.errors import InputError
from loadlens.models.buildings import TEXT
from loadlens.models.config_paths import ConfigPath
from loadlens.models.tariffs import PriceFeed, Pricing
lazy from loadlens.models.checks.catalog import build_declared_checks

MAX_REPORTED_ERRORS = 10


def _get_default_state_dir() -> Path:
    return Path(os.environ.get("STATE_DIRECTORY", "state"))


class Config(TariffSettings):
    """The top level of the config file."""

    timezone: ZoneInfo
    state_dir: ConfigPath = Field(default_factory=_get_default_state_dir, validate_default=True)
    model: ConfigPath | None = None
    grace_minutes: Annotated[float, Field(ge=0, le=360)] = 5
    amend_days: Annotated[int, Field(ge=1, le=366)] = 35
    retention_weeks: Annotated[int, Field(ge=2)] | None = None
    max_sites: Annotated[int, Field(ge=1)] = 250_000
    mqtt: MqttConfig = MqttConfig()
    influxdb: InfluxConfig | None = None
    web: WebConfig | None = None
    home_assistant: HomeAssistantConfig | None = None
    notifications: NotificationsConfig | None = None
    home: tuple[HomeConfig, ...] = ()
    building: tuple[BuildingConfig, ...] = ()

    @property
    def entries(self) -> tuple[HomeConfig | BuildingConfig, ...]:
        """All `[[home]]` entries, followed by all `[[building]]` entries."""
        return (*self.home, *self.building)

    @cached_property
    def _entries_by_id(self) -> dict[str, HomeConfig | BuildingConfig]:
        return {entry.id: entry for entry in self.entries if not entry.is_fleet}

    @cached_property
    def _fleet_entries_by_source(self) -> dict[str, HomeConfig | BuildingConfig]:
        return {entry.source_key: entry for entry in self.entries if entry.is_fleet}

    def find_entry(self, site_id: str, source_key: str = "") -> HomeConfig | BuildingConfig | None:
        """Return the entry for `site_id`, or None if the site is not configured.

        The precedence is: the entry with exactly this id, the fleet entry with `source_key`, then
        the first fleet entry whose id pattern matches. A non-empty `source_key` restricts the last
        case to the site kind that it starts with.
        """
        entry = self._entries_by_id.get(site_id) or self._fleet_entries_by_source.get(source_key)
        matching_fleets = (
            fleet
            for fleet in self._fleet_entries_by_source.values()
            if compile_id_pattern(fleet.id).fullmatch(site_id)
            and (not source_key or source_key.startswith(fleet.kind))
        )
        return entry or next(matching_fleets, None)

    def get_timezone(self, entry: SiteConfig) -> ZoneInfo:
        """Return the time zone of `entry`, or the top-level default."""
        return entry.timezone or self.timezone

    def get_pricing(self, entry: SiteConfig) -> Pricing:
        """Return the tariffs of `entry` and their alternatives, or else the top-level ones."""
        alternatives = entry.alternative_tariff
        return Pricing(
            currency=self.currency,
            tariffs=self.tariff if entry.tariff is None else entry.tariff,
            alternatives=self.alternative_tariff if alternatives is None else alternatives,
        )

    @cached_property
    def price_feed_zones(self) -> dict[PriceFeed, ZoneInfo]:
        """Each price feed in use, with the time zone of the first entry that uses it."""
        return {
            feed: self.get_timezone(entry)
            for entry in reversed(self.entries)
            for feed in self.get_pricing(entry).feeds
        }

    @cached_property
    def _pricing_json_by_source(self) -> dict[str, str]:
        return {
            entry.source_key: self.get_pricing(entry).model_dump_json(exclude_defaults=True)
            for entry in self.entries
        }

    def get_pricing_json(self, entry: SiteConfig) -> str:
        """Return the `Pricing` of `entry`, serialised as JSON."""
        return self._pricing_json_by_source[entry.source_key]

    def build_plan(self, entry: SiteConfig) -> SitePlan:
        """Build the streams and topic decoders of `entry`."""
        return build_site_plan(entry.meters, self.get_timezone(entry), is_home=entry.kind == "home")

    def get_record_units(self, entry: BuildingConfig) -> dict[str, str]:
        """Return the unit in which each variable of the building `entry` is stored."""
        state_variables = [name for name, meter in entry.variables.items() if meter.kind == "state"]
        return self.build_plan(entry).units | dict.fromkeys(state_variables, TEXT)

    @model_validator(mode="after")
    def _validate_plans(self) -> Self:
        for kind, entries in (("home", self.home), ("building", self.building)):
            for index, entry in enumerate(entries):
                try:
                    self.build_plan(entry)
                except InputError as error:
                    raise ValueError(f"{kind}[{index}].{error}") from None
        return self

    @model_validator(mode="after")
    def _validate_checks(self) -> Self:
        for index, entry in enumerate(self.building):
            try:
                if entry.check or entry.occupancy:
                    build_declared_checks(entry, self.get_record_units(entry))
            except ValueError as error:
                raise ValueError(f"building[{index}].{error}") from None
        return self

    @model_validator(mode="after")
    def _validate_unique_ids(self, info: ValidationInfo) -> Self:
        if not self.entries and (info.context or {}).get("require_sites", True):
            raise ValueError("home: add a [[home]] or a [[building]]; `loadlens init` writes one")
        id_counts = Counter(
            entry.source_key if entry.is_fleet else entry.id for entry in self.entries
        )
        for name, count in id_counts.items():
            if count > 1:
                raise ValueError(f"id: {count} entries have the id {name!r}; give each a unique id")
        return self

    @model_validator(mode="after")
    def _validate_retention(self) -> Self:
        if self.retention_weeks and self.retention_weeks * 7 < self.amend_days + 14:
            raise ValueError("retention_weeks: must exceed amend_days by at least two weeks")
        return self


def load_config(path: Path, *, check_access: bool = True) -> Config:
    """Read and validate the TOML file at `path`. Raises InputError with the invalid keys.

    With `check_access`, root refuses a file that the service can edit, if it names a path that the
    service cannot access.
    """
    if not (text := read_config_text(path)).strip():
        raise InputError(f"{path} is empty. `loadlens init` or the set-up page writes a config")
    config = parse_config(text, path)
    if check_access and (account := service_account.find_restricting_account(path)):
        files = find_required_files(config, text, path)
        if failures := [*service_account.iter_access_failures(account, files, config.state_dir)]:
            reason = f"{account.pw_name} can edit {path}, so root uses only that user's files:"
            raise InputError("\n".join([reason, *failures]))
    return config


def find_required_files(config: Config, text: str, path: Path) -> dict[Path, str]:
    """Return the key of each file in `config`, except the credentials of the service's unit.

    `text` is the content of `path`, from which `config` was parsed.
    """
    models = (config.model, *(home.model for home in config.home))
    files = {model: "model" for model in models if model}
    files |= {feed.file: "dynamic.file" for feed in config.price_feed_zones if feed.file}
    credentials = service_account.list_credentials(path)
    for table, keys in tomllib.loads(text).items():
        for key, name in keys.items() if isinstance(keys, dict) else ():
            if key.endswith("_file") and name not in credentials:
                files[getattr(getattr(config, table), key)] = f"{table}.{key}"
    return files


def read_config_text(path: Path) -> str:
    """Return the text of the config file at `path`, or raise InputError."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. `loadlens init` writes a config") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def parse_config(text: str, path: Path, *, require_sites: bool = True) -> Config:
    """Validate `text` as the content of `path`. Raises InputError with the invalid keys."""
    context = {"config_directory": path.absolute().parent, "require_sites": require_sites}
    try:
        return Config.model_validate(tomllib.loads(text), context=context)
    except ValidationError as error:
        messages = map(format_validation_error, error.errors()[:MAX_REPORTED_ERRORS])
        raise InputError("\n".join(f"{path}: {message}" for message in messages)) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def format_validation_error(error_details: Mapping[str, Any]) -> str:
    """Format one item of pydantic's `ValidationError.errors()` as `key: message`."""
    key = "".join(
        f"[{part}]" if isinstance(part, int) else f".{part}" for part in error_details["loc"]
    )
    remedies = {
        "extra_forbidden": "unknown key; check its spelling and which table it is in",
        "missing": "this key is required",
        "zoneinfo_str": 'unknown time zone; use a name such as "Europe/Berlin"',
    }
    if error_details["type"] == "tuple_type" and key in (
        ".home",
        ".building",
        ".tariff",
        ".alternative_tariff",
    ):
        remedies["tuple_type"] = f"write the table's name in double brackets, [[{key[1:]}]]"
    text = remedies.get(error_details["type"], error_details["msg"].removeprefix("Value error, "))
    return f"{key[1:]}: {text}" if key else str(text)
