"""The definition of tariffs: prices by date and time of use, price feeds and fixed charges."""

from datetime import date, time
from typing import Annotated, Literal, Self, get_args

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    ValidationInfo,
    model_validator,
)

from loadlens.arrays import Bools, Ints
from loadlens.models.calendar import FIRST_MONDAY_S
from loadlens.models.config_paths import ConfigPath
from loadlens.models.readings import DAY_S, HOUR_S, QUARTER_S

Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
Month = Annotated[int, Field(ge=1, le=12)]
NonNegativeFloat = Annotated[FiniteFloat, Field(ge=0)]
PriceUnit = Literal["per_kwh", "cents_per_kwh", "per_mwh"]
WEEKDAYS: tuple[Weekday, ...] = get_args(Weekday)
# The factor that converts a value in each unit to the currency per kWh.
PRICE_SCALES: dict[PriceUnit, float] = {"per_kwh": 1, "cents_per_kwh": 0.01, "per_mwh": 0.001}


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, serialize_by_alias=True)


class TimeWindow(_StrictModel):
    """A recurring interval of local time. It may span midnight, and is the whole day by default."""

    start: time = Field(time(), alias="from")
    end: time = Field(time(), alias="to")
    days: tuple[Weekday, ...] = WEEKDAYS
    months: tuple[Month, ...] = tuple(range(1, 13))

    @model_validator(mode="after")
    def _validate_quarter_hours(self) -> Self:
        for bound in (self.start, self.end):
            if _get_seconds_since_midnight(bound) % QUARTER_S or bound.tzinfo:
                raise ValueError('give from and to as local quarter hours, such as "23:30"')
        return self

    def contains_times(self, local_s: Ints) -> Bools:
        """Return a mask of the local clock times `local_s` that lie in the window.

        `days` and `months` apply to the day on which an occurrence starts.
        """
        start_s = _get_seconds_since_midnight(self.start)
        duration_s = (_get_seconds_since_midnight(self.end) - start_s) % DAY_S or DAY_S
        shifted_s = local_s - start_s
        weekday = (shifted_s - FIRST_MONDAY_S) // DAY_S % 7
        month = shifted_s.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64) % 12 + 1
        matches_day = np.isin(weekday, [WEEKDAYS.index(day) for day in self.days])
        return (shifted_s % DAY_S < duration_s) & matches_day & np.isin(month, self.months)


class TariffPeriod(TimeWindow):
    """A time window with its own import price per kWh, and optionally its own export price."""

    price: FiniteFloat
    export_price: FiniteFloat | None = None


class DemandCharge(TimeWindow):
    """A monthly charge on the highest mean import power over `minutes` within a time window.

    The billed power is the mean of the peaks of the `peak_count` highest days, at least `min_kw`.
    """

    price_per_kw: NonNegativeFloat
    minutes: Literal[15, 30, 60] = 15
    peak_count: Annotated[int, Field(ge=1, le=31)] = 1
    min_kw: NonNegativeFloat = 0


class PriceFeed(_StrictModel):
    """A series of prices from an MQTT `topic` or a `file`, multiplied by `factor`."""

    topic: str | None = None
    file: ConfigPath | None = None
    value: str | None = None  # the column, JSON key or bidding zone; None detects it
    unit: PriceUnit | None = None  # None detects it
    factor: FiniteFloat = 1

    @property
    def series_key(self) -> str:
        """The identifier of the feed's prices in the store."""
        source = f"topic {self.topic}" if self.topic else f"file {self.file}"
        return f"{source}\n{self.value}" if self.value else source

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if bool(self.topic) == bool(self.file):
            raise ValueError("give either topic or file")
        if any(text in (self.topic or "") for text in ("+", "#", "{id}", "\0")):
            raise ValueError("topic: give one topic, without a wildcard or {id}")
        return self


class Tariff(_StrictModel):
    """Prices and charges that apply from the local date `start` until the next tariff starts.

    The import price per kWh is `price`, or that of a period, plus the `dynamic` price.
    """

    name: Annotated[str, Field(max_length=80)] = ""
    start: date = date.min
    price: FiniteFloat = 0
    export_price: FiniteFloat = 0
    periods: tuple[TariffPeriod, ...] = ()  # where two overlap, the first takes precedence
    dynamic: PriceFeed | None = None
    export_dynamic: PriceFeed | None = None
    standing_charge_per_day: FiniteFloat = 0
    standing_charge_per_month: FiniteFloat = 0
    demand_charges: tuple[DemandCharge, ...] = ()

    @model_validator(mode="after")
    def _validate_price(self, info: ValidationInfo) -> Self:
        # The store's JSON omits default values, which include a price of 0.
        if info.mode == "python" and not (self.dynamic or "price" in self.model_fields_set):
            raise ValueError("price: this key is required unless the tariff has dynamic prices")
        return self


class Pricing(_StrictModel):
    """The currency and the tariffs of a site, and the `alternatives` to compare them with."""

    currency: str = ""
    tariffs: tuple[Tariff, ...] = ()
    alternatives: tuple[Tariff, ...] = ()

    @property
    def feeds(self) -> list[PriceFeed]:
        """The price feeds of all tariffs and alternatives."""
        return [
            feed
            for tariff in (*self.tariffs, *self.alternatives)
            for feed in (tariff.dynamic, tariff.export_dynamic)
            if feed
        ]


def _get_seconds_since_midnight(time_of_day: time) -> int:
    return time_of_day.hour * HOUR_S + time_of_day.minute * 60 + time_of_day.second
