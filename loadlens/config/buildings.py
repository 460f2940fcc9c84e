"""The schema of a `[[building]]` entry."""

from typing import Annotated, ClassVar, Self

from pydantic import Field, field_validator, model_validator

from loadlens.config.sites import Name, SiteConfig, SiteKind
from loadlens.decoding.meter_config import MeterConfig
from loadlens.models.checks.settings import CheckSettings
from loadlens.models.habits.settings import HabitSettings


class BuildingConfig(SiteConfig, HabitSettings, CheckSettings):
    """A `[[building]]` entry."""

    kind: ClassVar[SiteKind] = "building"

    variables: Annotated[dict[Name, MeterConfig], Field(min_length=1)]

    @property
    def meters(self) -> dict[str, MeterConfig]:
        return self.variables

    @field_validator("variables")
    @classmethod
    def _validate_variable_names(cls, variables: dict[str, MeterConfig]) -> dict[str, MeterConfig]:
        for name in variables:
            if name in ("site", "time") or name.startswith("_"):
                raise ValueError(f"the name {name} is reserved in InfluxDB; choose another")
        return variables

    @model_validator(mode="after")
    def _validate_variable_references(self) -> Self:
        for key, names in (("levels", self.levels), ("unwatched", self.unwatched)):
            for name in set(names) - self.variables.keys():
                raise ValueError(f"{key}: {name} is not one of {', '.join(self.variables)}")
        return self
