"""The config keys that homes and buildings share."""

from functools import cached_property
from typing import Annotated, ClassVar, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, model_validator

from loadlens.config.endpoints import (
    ConfigTable,
)
from loadlens.config.tariffs import AlternativeTariff
from loadlens.config.topics import ID_PLACEHOLDER
from loadlens.decoding.meter_config import MeterConfig
from loadlens.models.tariffs import Tariff

SiteKind = Literal["home", "building"]
MAX_NAME_LENGTH = 128


def validate_name(name: str) -> str:
    """Return the site, channel or variable `name`.

    Raises ValueError if InfluxDB's line protocol cannot represent it unchanged.
    """
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise ValueError(f"a name must have 1 to {MAX_NAME_LENGTH} characters")
    if not name.isprintable() or "\\" in name:
        raise ValueError("a name must not contain a backslash or a control character")
    return name


Name = Annotated[str, AfterValidator(validate_name)]


class SiteConfig(ConfigTable):
    """The keys that `[[home]]` and `[[building]]` entries share."""

    kind: ClassVar[SiteKind]

    id: Name
    timezone: ZoneInfo | None = None
    tariff: tuple[Tariff, ...] | None = None
    alternative_tariff: tuple[AlternativeTariff, ...] | None = None
    silence_hours: Annotated[float, Field(gt=0)] = 2

    @property
    def meters(self) -> dict[str, MeterConfig]:
        """The entry's meters, keyed by channel."""
        raise NotImplementedError

    @property
    def is_fleet(self) -> bool:
        """Whether `id` contains `{id}`, so that the entry describes many sites."""
        return ID_PLACEHOLDER in self.id

    @cached_property
    def source_key(self) -> str:
        """A persistent key that distinguishes entries with the same `id`."""
        return f"{self.kind} {self.id} {next(iter(self.meters.values())).topic[0]}"

    @model_validator(mode="after")
    def _validate_id_placeholders(self) -> Self:
        for channel, meter in self.meters.items():
            if any((ID_PLACEHOLDER in topic) != self.is_fleet for topic in meter.topic):
                raise ValueError(f"{channel}.topic: put {{id}} in both id and topic, or in neither")
        return self
