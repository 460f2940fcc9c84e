"""User settings for a building's rule mining and alerts."""

from datetime import time
from itertools import pairwise
from typing import Annotated, Literal

from pydantic import Field, FiniteFloat, field_validator

from loadlens.models.work_calendar import CalendarSettings

Fraction = Annotated[float, Field(gt=0, le=1)]


class HabitSettings(CalendarSettings):
    """The keys of a `[[building]]` entry that control learning and alerts (see docs/alerts.md)."""

    # Edges by variable, in the record's unit.
    levels: dict[str, tuple[FiniteFloat, ...]] = Field(default_factory=dict)
    time_bands: Literal["learned", "paper"] | tuple[time, ...] = "learned"  # or the start times
    alpha: Fraction = 0.8  # minimum confidence
    beta: Annotated[int, Field(ge=1)] = 50  # minimum support, in records
    gamma: Fraction = 0.95  # maximum base rate of either side
    learning_days: Annotated[int, Field(ge=1, le=366)] = 14
    window_days: Annotated[int, Field(ge=14, le=3660)] = 365
    accept_after_days: Annotated[int, Field(ge=1, le=366)] = 14
    unwatched: frozenset[str] = frozenset()  # variables that raise no alert

    @field_validator("levels")
    @classmethod
    def _validate_edges(cls, levels: dict[str, tuple[float, ...]]) -> dict[str, tuple[float, ...]]:
        for variable, edges in levels.items():
            if not edges or any(low >= high for low, high in pairwise(edges)):
                raise ValueError(f"give {variable} ascending edges, for example [10, 40]")
        return levels

    @field_validator("time_bands")
    @classmethod
    def _validate_bands(cls, bands: str | tuple[time, ...]) -> str | tuple[time, ...]:
        if isinstance(bands, str):
            return bands
        is_aligned = not any(t.minute % 15 or t.second or t.microsecond or t.tzinfo for t in bands)
        if len(bands) < 2 or not is_aligned or any(a >= b for a, b in pairwise(bands)):
            raise ValueError(
                'give two or more ascending local quarter hours, for example ["06:00", "18:30"]'
            )
        return bands
