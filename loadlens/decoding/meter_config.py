"""The configuration of one meter. docs/meters.md documents the keys."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from loadlens.decoding import fields
from loadlens.decoding.presets import apply_preset
from loadlens.models.readings import DAY_S, StreamKind
from loadlens.models.units import UNITS_BY_KIND

PayloadFormat = Literal["json", "text", "csv", "line_protocol", "senml", "p1", "rtl_433"]
KINDS_HELP = (
    '"register" (a running total), "interval" (the energy of each period), "power", '
    '"gauge" (averaged) or "state" (text)'
)


class ReadingConfig(BaseModel):
    """The location of a value in the messages, and its unit and scale."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    topic: fields.Topics = ()  # one topic per phase; phases are summed
    value: fields.Expression | None = None
    unit: str | None = None
    scale: Annotated[float, Field(gt=-1e12, lt=1e12, strict=True)] = 1.0
    time: fields.Expression | None = None
    invalid: fields.Numbers = ()
    modulus: fields.PositiveNumber | None = None
    bits: Annotated[int, Field(ge=8, le=64)] | None = None
    step: fields.PositiveNumber = 1.0
    max_gap: fields.Seconds | None = None
    negative_if: fields.Conditions = {}

    @property
    def effective_modulus(self) -> float | None:
        """The raw value at which the counter wraps, from `bits` and `step` or from `modulus`."""
        return 2.0**self.bits * self.step if self.bits else self.modulus


def _expand_secondary_reading(value: Any) -> Any:
    if value is False:
        return None
    return {"value": value} if isinstance(value, str | list) else value


SecondaryReading = Annotated[ReadingConfig | None, BeforeValidator(_expand_secondary_reading)]


class MeterConfig(ReadingConfig):
    """One meter's settings, merged with the defaults of its preset."""

    preset: str | None = None
    input: int | None = None
    kind: StreamKind
    format: PayloadFormat | None = None
    within: fields.Expression | None = None
    where: fields.Conditions = {}
    skip: fields.Conditions = {}
    partial: bool = False
    ranked: bool = False
    signed: bool = False
    time_format: fields.TimeFormat | None = None
    timezone: fields.TimezoneName | None = None
    period: Annotated[fields.Seconds, Field(le=DAY_S)] | None = None
    stamp: Literal["start", "end"] = "start"
    serial: fields.Expression | None = None
    max_kw: fields.PositiveNumber | None = None
    net_phases: bool | None = None
    also: fields.Topics = ()
    availability: fields.Topics = ()
    keepalive: fields.Topic | None = None
    export: SecondaryReading = None
    power: SecondaryReading = None

    @model_validator(mode="before")
    @classmethod
    def _apply_defaults(cls, raw_settings: Any) -> Any:
        if not isinstance(raw_settings, dict):
            return raw_settings
        if not raw_settings.get("topic"):
            raise ValueError("`topic` is missing: the MQTT topic that the meter publishes on")
        settings = apply_preset(raw_settings) if "preset" in raw_settings else raw_settings
        # If a key is unknown, let pydantic report it: it may be a misspelling of `kind`.
        if "kind" not in settings and settings.keys() <= cls.model_fields.keys():
            raise ValueError(f"give a `preset`, or a `kind`: {KINDS_HELP}")
        return settings | {"time": None} if settings.get("time") is False else settings

    @model_validator(mode="after")
    def _validate_meter(self) -> Self:
        self._validate_reading()
        if (self.kind == "interval") != (self.period is not None):
            raise ValueError('`period` (such as "15m") and kind = "interval" require each other')
        if self.kind != "interval" and "stamp" in self.model_fields_set:
            raise ValueError('`stamp` is only for kind = "interval"')
        if self.power and self.kind != "register":
            raise ValueError('`power` is only for kind = "register"')
        if self.signed and self.kind != "register":
            raise ValueError('`signed` is only for kind = "register"')
        if self.export and self.kind not in UNITS_BY_KIND:
            raise ValueError(f"a {self.kind} has no `export`")
        for name, reading in (("export", self.export_reading), ("power", self.power_reading)):
            if reading is None:
                continue
            if len(reading.topic) != len(self.topic):
                raise ValueError(f"`{name}.topic` must have one topic per phase, like `topic`")
            if (reading.topic, reading.value) == (self.topic, self.value):
                raise ValueError(f"`{name}` requires a distinct `topic` or `value`")
            reading._validate_reading(f"{name}.")
        return self

    def _validate_reading(self, prefix: str = "") -> None:
        units = UNITS_BY_KIND.get(self.kind)
        if units and self.unit not in units:
            problem = f"is {self.unit!r}" if self.unit else "is missing"
            raise ValueError(
                f"`{prefix}unit` {problem}; the {self.kind} units are {', '.join(units)}"
            )
        if self.scale == 0:
            raise ValueError(f"`{prefix}scale` cannot be 0")
        if self.bits and self.modulus:
            raise ValueError(f"give either `{prefix}bits` or `{prefix}modulus`")
        if len(set(self.topic)) < len(self.topic):
            raise ValueError(f"`{prefix}topic` lists a topic twice, which would count it twice")
        if self.payload_format == "text":
            if self.value or self.time or self.serial or self.where or self.skip:
                raise ValueError(
                    f"a bare number has no paths; give `{prefix}value`, the path to the reading"
                )
        elif self.value is None:
            raise ValueError(f"`{prefix}value` is missing: the path or column of the reading")

    @property
    def payload_format(self) -> PayloadFormat:
        """`format` if set; otherwise JSON if `value` is set, else text."""
        return self.format or ("json" if self.value else "text")

    @property
    def export_reading(self) -> MeterConfig | None:
        """The `export` reading as a complete meter configuration, or None."""
        return self._build_secondary_meter(self.export, invalid=())

    @property
    def power_reading(self) -> MeterConfig | None:
        """A register's `power` reading as a complete meter configuration, or None."""
        return self._build_secondary_meter(
            self.power, kind="power", unit=None, invalid=(), modulus=None, bits=None
        )

    def _build_secondary_meter(
        self, reading: ReadingConfig | None, **overrides: Any
    ) -> MeterConfig | None:
        if reading is None:
            return None
        explicit_settings = {key: getattr(reading, key) for key in reading.model_fields_set}
        if "topic" in explicit_settings:
            overrides["also"] = ()
        return self.model_copy(
            update={"export": None, "power": None, "signed": False, "negative_if": {}}
            | overrides
            | explicit_settings
        )
