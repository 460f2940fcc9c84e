"""The schema of a `[[home]]` entry."""

from datetime import UTC, date, tzinfo
from typing import ClassVar, Self

from pydantic import Field, field_validator, model_validator

from loadlens.config.endpoints import (
    ConfigTable,
)
from loadlens.config.sites import Name, SiteConfig, SiteKind
from loadlens.decoding.meter_config import MeterConfig
from loadlens.models.channels import BUILT_IN_CHANNELS
from loadlens.models.config_paths import ConfigPath
from loadlens.models.home_alerts.faults import (
    AwayPeriod,
    FaultKind,
    convert_to_away_bound_s,
    parse_away_time,
)


class AwayConfig(ConfigTable):
    """An absence. Its bounds are TOML dates or date-times, by default in the home's time zone."""

    departure: date = Field(alias="from")
    arrival: date = Field(alias="to")

    def convert_to_period(self, zone: tzinfo) -> AwayPeriod:
        """Return the absence in Unix time, for a home in `zone`."""
        return AwayPeriod(
            convert_to_away_bound_s(self.departure, zone, is_start=True),
            convert_to_away_bound_s(self.arrival, zone, is_start=False),
        )

    @field_validator("departure", "arrival", mode="plain")
    @classmethod
    def _parse_time(cls, value: object) -> date:
        return value if isinstance(value, date) else parse_away_time(str(value))

    @model_validator(mode="after")
    def _validate_order(self) -> Self:
        from_s, until_s = self.convert_to_period(UTC)
        if until_s <= from_s:
            raise ValueError(
                "`to` must be after `from`. Two dates need a whole day between them; "
                "for a shorter absence add times, as in 2025-07-05T09:00:00"
            )
        return self


class HomeConfig(SiteConfig):
    """A `[[home]]` entry."""

    kind: ClassVar[SiteKind] = "home"

    mains: MeterConfig
    solar: MeterConfig | None = None
    export: MeterConfig | None = None
    battery: MeterConfig | None = None
    temperature: MeterConfig | None = None
    submeters: dict[Name, MeterConfig] = Field(default_factory=dict)
    absent: frozenset[str] = frozenset()
    model: ConfigPath | None = None
    away: tuple[AwayConfig, ...] = ()
    disabled_alerts: frozenset[FaultKind] = frozenset()
    adapt: bool = True

    @property
    def meters(self) -> dict[str, MeterConfig]:
        meters = {channel: getattr(self, channel) for channel in BUILT_IN_CHANNELS}
        return {channel: meter for channel, meter in meters.items() if meter} | self.submeters

    @model_validator(mode="after")
    def _validate_categories(self) -> Self:
        for name in self.submeters.keys() & {*BUILT_IN_CHANNELS, "other", "site", "time"}:
            raise ValueError(f"submeters.{name}: this name is reserved; use the appliance's name")
        for name in self.absent & {*self.submeters, "other"}:
            raise ValueError(f"absent: {name} is submetered or is the remainder; remove it")
        return self
