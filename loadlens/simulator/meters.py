"""Conversion of home and building time series into the MQTT messages of meters."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import batched
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from loadlens.arrays import Bools, Floats, Ints
from loadlens.errors import InputError
from loadlens.models.buildings import Column, Records
from loadlens.models.calendar import format_iso_utc
from loadlens.models.homes import MINUTES_PER_HOUR, HomeHours, MinutePower
from loadlens.models.readings import HOUR_S, StreamKind

EnergyEncoding = Literal["register", "interval", "power", "register+power"]
Message = tuple[float, str, bytes]  # (send time in Unix seconds, topic, payload)

INITIAL_REGISTER_KWH = 1000.0
DECIMALS = 6
POWER_KEY = "w"
MESSAGES_PER_CHUNK = 256
STANDARD_PERIODS_S = (60, 120, 300, 600, 900, 1800, 3600)
RESERVED_TOPIC_CHARACTERS = re.compile(r"[/+#{}\\\x00-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class MeterSpec:
    """The keys that describe a meter in the daemon's config, except for the topic."""

    kind: StreamKind
    value_key: str  # the JSON key of the value in the payload
    unit: str
    period_s: int


@dataclass(frozen=True)
class SimulatedMeter:
    """The readings of one channel, as parallel arrays in send order.

    `sent_s` is the Unix time at which a reading is published, and `timestamp_s` the time in its
    payload. A value of NaN or None is published as "unavailable". `power_w` is the power that a
    register's message also carries.
    """

    site_kind: Literal["home", "building"]
    site: str
    channel: str
    spec: MeterSpec
    sent_s: Ints | Floats
    timestamp_s: Ints | Floats
    values: Column
    power_w: Floats | None = None
    batch_size: int = 1  # above 1, each message is a JSON array of this many readings

    def select_readings(self, mask: Bools) -> SimulatedMeter:
        """Return this meter with only the readings for which `mask` is true."""
        return replace(
            self,
            sent_s=self.sent_s[mask],
            timestamp_s=self.timestamp_s[mask],
            values=self.values[mask],
            power_w=None if self.power_w is None else self.power_w[mask],
        )

    def format_topic(self, site: str | None = None) -> str:
        """Return the MQTT topic, with `site` in place of the meter's site if it is given."""
        return f"{self.site_kind}s/{site or self.site}/{escape_topic_level(self.channel)}"

    def iter_messages(self) -> Iterator[Message]:
        """Yield the messages in send order. A batch is sent at the time of its last reading."""
        if self.batch_size == 1:
            return self._iter_single_messages()
        return (
            (*batch[-1][:2], b"[%b]" % b",".join(payload for *_, payload in batch))
            for batch in batched(self._iter_single_messages(), self.batch_size, strict=False)
        )

    def _iter_single_messages(self) -> Iterator[Message]:
        topic, key = self.format_topic(), self.spec.value_key
        for first in range(0, len(self.values), MESSAGES_PER_CHUNK):
            chunk = slice(first, first + MESSAGES_PER_CHUNK)
            columns = (self.sent_s[chunk], self.timestamp_s[chunk], self.values[chunk])
            rows = zip(*(column.tolist() for column in columns), strict=True)
            for index, (sent_s, timestamp_s, value) in enumerate(rows, first):
                is_valid = value is not None and value == value
                reading = {
                    key: value if is_valid else "unavailable",
                    "time": format_iso_utc(timestamp_s),
                }
                if self.power_w is not None:
                    reading[POWER_KEY] = float(self.power_w[index])  # NaN is encoded as null
                yield sent_s, topic, msgspec.json.encode(reading)


def escape_topic_level(name: str) -> str:
    """Percent-encode the characters of `name` that are reserved in a topic level."""
    return RESERVED_TOPIC_CHARACTERS.sub(lambda match: f"%{ord(match[0]):02X}", name)


def build_home_meter(
    home: HomeHours, encoding: EnergyEncoding, every_s: int | None = None
) -> SimulatedMeter:
    """Return a meter that sends the mains energy of `home` in `encoding`.

    `every_s` is the reporting period in seconds, and must divide an hour. The default is the
    typical interval of the home's readings.
    """
    start_s, period_s, kwh = home.start_s, HOUR_S, home.load_kwh
    if home.minutes and not HOUR_S % (every_s or HOUR_S):
        typical_s = np.median(home.minutes.resolution_s)
        period_s = every_s or min(STANDARD_PERIODS_S, key=lambda step_s: abs(step_s - typical_s))
        kwh = _resample_minutes(home.minutes.mains_kw, kwh, period_s).ravel()
        start_s = np.add.outer(start_s, np.arange(0, HOUR_S, period_s)).ravel()
    readings = _encode_energy(start_s, period_s, kwh, encoding, every_s)
    return SimulatedMeter("home", escape_topic_level(home.home), "mains", *readings)


def _resample_minutes(minutes_kw: MinutePower, hourly_kwh: Floats, period_s: int) -> Floats:
    """Divide each of `hourly_kwh` into steps of `period_s`, in proportion to `minutes_kw`."""
    edges = np.arange(0, HOUR_S + 1, period_s) * MINUTES_PER_HOUR / HOUR_S
    overlaps = np.diff(np.clip(edges - np.arange(MINUTES_PER_HOUR)[:, None], 0, 1), axis=1)
    weights = np.nan_to_num(minutes_kw).clip(1e-9) @ overlaps
    kwh: Floats = hourly_kwh[:, None] * weights / weights.sum(axis=1, keepdims=True)
    return kwh


def build_building_meters(
    site: str, records: Records, encoding: EnergyEncoding, every_s: int | None = None
) -> list[SimulatedMeter]:
    """Return one meter for each column of `records`, for the building named `site`.

    Columns in kWh are sent in `encoding`; power, gauge and state columns keep their kind. `every_s`
    is the reporting period in seconds, and must divide the default, `records.period_s`.
    """
    if records.start_s is None or records.period_s is None:
        raise InputError(f"{site}: the table has no timestamps; give --first-time and --step")
    meters = []
    for name, values in records.columns.items():
        unit = records.units.get(name, "")
        series = (records.start_s, records.period_s, values)
        if values.dtype == object:
            readings = _encode_held_values(*series, "state", "value", "", every_s)
        elif unit == "kWh":
            readings = _encode_energy(*series, encoding, every_s)
        elif unit == "kW":
            readings = _encode_held_values(*series, "power", "kw", unit, every_s)
        else:
            readings = _encode_held_values(*series, "gauge", "value", unit, every_s)
        meters.append(SimulatedMeter("building", escape_topic_level(site), name, *readings))
    return meters


# The fields of `SimulatedMeter` from `spec` on.
Readings = tuple[MeterSpec, Ints, Ints, NDArray[Any], Floats | None]


def _encode_energy(
    start_s: Ints, period_s: int, kwh: NDArray[Any], encoding: EnergyEncoding, every_s: int | None
) -> Readings:
    if encoding == "register+power":
        register = _encode_energy(start_s, period_s, kwh, "register", every_s)
        return *register[:4], _encode_energy(start_s, period_s, kwh, "power", every_s)[3]
    if encoding == "power":
        watts = (kwh * (1000 * HOUR_S / period_s)).round(DECIMALS)
        return _encode_held_values(start_s, period_s, watts, "power", POWER_KEY, "W", every_s)
    step_s = every_s or period_s
    start_s, kwh = _subdivide_steps(start_s, period_s, kwh, step_s)
    kwh = kwh / (period_s // step_s)
    end_s = start_s + step_s
    spec = MeterSpec(encoding, "kwh", "kWh", step_s)
    if encoding == "interval":
        return spec, end_s, start_s, kwh.round(DECIMALS + 3), None
    # A register is read at both ends of every step, and is constant across a gap.
    time_s = np.union1d(start_s, end_s)
    totals_kwh = INITIAL_REGISTER_KWH + np.append(0, np.cumsum(kwh))
    values = totals_kwh[np.searchsorted(end_s, time_s, side="right")]
    return spec, time_s, time_s, values.round(DECIMALS), None


def _encode_held_values(
    start_s: Ints,
    period_s: int,
    values: NDArray[Any],
    kind: StreamKind,
    key: str,
    unit: str,
    every_s: int | None,
) -> Readings:
    """Send each value at the start of its step, and "unavailable" at the start of a gap."""
    step_s = every_s or period_s
    start_s, values = _subdivide_steps(start_s, period_s, values, step_s)
    time_s = np.union1d(start_s, start_s + step_s)
    held = np.full(len(time_s), np.nan, values.dtype)
    held[np.searchsorted(time_s, start_s)] = values
    return MeterSpec(kind, key, unit, step_s), time_s, time_s, held, None


def _subdivide_steps(
    start_s: Ints, period_s: int, values: NDArray[Any], step_s: int
) -> tuple[Ints, NDArray[Any]]:
    if period_s % step_s:
        raise InputError(f"--every: {step_s} s does not divide the data's step of {period_s} s")
    is_valid = values.astype(bool) if values.dtype == object else ~np.isnan(values)
    offsets_within_s = np.arange(0, period_s, step_s)
    step_starts_s = np.add.outer(start_s[is_valid], offsets_within_s).ravel()
    return step_starts_s, np.repeat(values[is_valid], len(offsets_within_s))
