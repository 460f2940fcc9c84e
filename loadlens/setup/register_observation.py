"""Compares a meter's register with its power, in the messages that `loadlens check` samples."""

from collections.abc import Iterator
from contextlib import suppress
from math import inf
from typing import NamedTuple

from loadlens.decoding.formats import PayloadError
from loadlens.metering.reconciliation import FROZEN_KWH, FROZEN_S
from loadlens.models.readings import HOUR_S
from loadlens.setup.meter_snapshot import MessagesByTopic, MeterSnapshot, match_topics

MAX_DECIMALS = 6
RESOLUTION_MARGIN = 1.5


class RegisterObservation(NamedTuple):
    """A register that has been constant at `register_kwh` for `duration_s` seconds."""

    register_kwh: float
    duration_s: float
    power_kwh: float  # a lower bound of the energy that the power shows in that time
    has_moved: bool  # before it became constant
    is_loaded: bool  # the last power is positive

    @property
    def is_overdue(self) -> bool:
        """Whether `power_kwh` is enough to change the register's last digit."""
        decimals = len(f"{self.register_kwh:.{MAX_DECIMALS}f}".rstrip("0").partition(".")[2])
        return self.power_kwh > RESOLUTION_MARGIN * 10.0**-decimals

    @property
    def is_frozen(self) -> bool:
        """Whether even a register that is refreshed hourly, in whole kWh, would have moved."""
        return self.duration_s > FROZEN_S and self.power_kwh > FROZEN_KWH

    @property
    def is_undecided(self) -> bool:
        """Whether further readings may show that the register moves, or that it is frozen."""
        return self.is_loaded and not (self.has_moved or self.is_frozen)


def observe_register(
    snapshot: MeterSnapshot, messages_by_topic: MessagesByTopic
) -> RegisterObservation | None:
    """Return the register's last constant run, or None without register and power readings."""
    values: dict[str, dict[int, float]] = {"register": {}, "power": {}}
    first_s, last_s, power_s = inf, -inf, inf
    power_kwh, power_kw, has_moved = 0.0, 0.0, False
    for time_s, index, value in sorted(_iter_readings(snapshot, messages_by_topic)):
        kind = snapshot.plan.streams[index].kind
        previous_value, values[kind][index] = values[kind].get(index), value
        if kind == "power":
            previous_kw, power_kw = power_kw, max(sum(values[kind].values()), 0)
            if (held_s := time_s - max(power_s, first_s)) > 0:
                power_kwh += min(previous_kw, power_kw) * held_s / HOUR_S
            power_s = time_s
        elif value == previous_value:
            last_s = time_s
        else:
            first_s, last_s, power_kwh = time_s, time_s, 0.0
            has_moved |= previous_value is not None
    if not all(values.values()):
        return None
    register_kwh, duration_s = sum(values["register"].values()), last_s - first_s
    # Power after the last register reading says nothing about the register.
    power_kwh *= duration_s / max(power_s - first_s, duration_s, 1e-9)
    return RegisterObservation(register_kwh, duration_s, power_kwh, has_moved, power_kw > 0)


def _iter_readings(
    snapshot: MeterSnapshot, messages_by_topic: MessagesByTopic
) -> Iterator[tuple[float, int, float]]:
    """Yield (time_s, stream index, value) of the channel's registers and power, for one site."""
    streams, site_id = snapshot.plan.streams, min(snapshot.site_ids, default=None)
    for decoder in snapshot.plan.decoders:
        topics = match_topics(decoder.topic, messages_by_topic)
        messages = (
            m for t, own_id in topics.items() if own_id == site_id for m in messages_by_topic[t]
        )
        for message in messages:
            with suppress(PayloadError):
                for index, time_s, value, _ in decoder.decode_payload(
                    message.payload, message.wall_s
                ):
                    if (
                        isinstance(value, float)
                        and streams[index].channel == snapshot.channel
                        and streams[index].kind in ("register", "power")
                    ):
                        yield time_s or message.wall_s, index, value
