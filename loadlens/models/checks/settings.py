"""The keys of a `[[building]]` entry that declare checks (see docs/checks.md)."""

from collections import Counter
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    field_validator,
    model_validator,
)

from loadlens.models.tariffs import NonNegativeFloat, TimeWindow
from loadlens.models.work_calendar import CalendarSettings

UsualKind = Literal[
    "setpoint",
    "heating_with_cooling",
    "running_unoccupied",
    "short_cycling",
    "mixed_air",
    "outdoor_damper",
    "passing_valve",
    "ineffective_coil",
]
USUAL_KINDS: tuple[UsualKind, ...] = get_args(UsualKind)
DECLARED_KIND = "check"


def _wrap_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str | dict) else value


type Conditions = Annotated[tuple[str, ...], BeforeValidator(_wrap_in_list)]


class DeclaredCheck(BaseModel):
    """A `[[building.check]]` entry. Each limit is a number, a variable, or `variable ± number`."""

    model_config = ConfigDict(extra="forbid", frozen=True, serialize_by_alias=True)

    name: Annotated[str, Field(min_length=1, max_length=128)]
    variable: str | None = None
    setpoint: FiniteFloat | str | None = None
    min: FiniteFloat | str | None = None
    max: FiniteFloat | str | None = None
    tolerance: NonNegativeFloat | None = None
    max_starts_per_hour: Annotated[int, Field(ge=0)] | None = None
    never: Conditions = ()  # a fault if all of them hold
    guards: Conditions = Field((), alias="while")
    minutes: Annotated[int, Field(ge=1, le=7 * 24 * 60)] = 60
    wastes: NonNegativeFloat | str | None = None  # kW, or a meter
    advice: str = ""

    @field_validator("name")
    @classmethod
    def _validate_name(cls, name: str) -> str:
        if not name.isprintable() or "\\" in name or not name.strip():
            raise ValueError("give a name without a backslash or a control character")
        return name

    @model_validator(mode="after")
    def _validate_test(self) -> Self:
        has_setpoint, has_limit = self.setpoint is not None, (self.min, self.max) != (None, None)
        tests = has_setpoint, has_limit, self.max_starts_per_hour is not None, bool(self.never)
        if sum(tests) != 1:
            raise ValueError(
                "give one test: setpoint, min and/or max, max_starts_per_hour or never"
            )
        if self.never and self.variable is not None:
            raise ValueError("never names its own variables; remove variable")
        if not self.never and self.variable is None:
            raise ValueError("variable is missing; name the variable to test")
        if has_setpoint and self.tolerance is None:
            raise ValueError("tolerance is missing; give the allowed difference from setpoint")
        if self.tolerance is not None and not (has_setpoint or has_limit):
            raise ValueError("tolerance applies only to setpoint, min and max; remove it")
        if isinstance(self.min, float) and isinstance(self.max, float) and self.min > self.max:
            raise ValueError(f"min, {self.min:g}, is above max, {self.max:g}; swap them")
        return self


class CheckSettings(CalendarSettings):
    """A building's declared checks, the usual ones that it gets, and when it is occupied."""

    check: tuple[DeclaredCheck, ...] = ()
    usual_checks: tuple[UsualKind, ...] = USUAL_KINDS
    occupancy: str | tuple[TimeWindow, ...] | None = None  # None finds a variable by its name

    @field_validator("usual_checks", mode="before")
    @classmethod
    def _expand_switch(cls, kinds: Any) -> Any:
        return USUAL_KINDS * kinds if isinstance(kinds, bool) else _wrap_in_list(kinds)

    @field_validator("occupancy", mode="plain")
    @classmethod
    def _parse_occupancy(cls, value: Any) -> str | tuple[TimeWindow, ...] | None:
        if value is None or isinstance(value, str):
            return value
        if not (value and isinstance(windows := _wrap_in_list(value), list | tuple)):
            raise ValueError('give a variable, or windows such as { from = "07:00", to = "18:00" }')
        return tuple(map(TimeWindow.model_validate, windows))

    @field_validator("check")
    @classmethod
    def _validate_unique_names(cls, checks: tuple[DeclaredCheck, ...]) -> tuple[DeclaredCheck, ...]:
        for name, count in Counter(check.name for check in checks).items():
            if count > 1:
                raise ValueError(f"{count} checks are named {name!r}; give each its own name")
        return checks
