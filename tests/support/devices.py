"""Simulates a solar home behind a device, and meters the device's messages."""

import random
from collections.abc import Iterator
from math import pi, sin
from typing import NamedTuple

from loadlens.models.readings import DAY_S, HOUR_S, Arrival
from tests.support.metering import MeteringHarness
from tests.support.payloads import NOON_S, build_meter_plan, encode_payload

MIDNIGHT_S = NOON_S - 12 * HOUR_S


class GridState(NamedTuple):
    """The totals and the power at the grid connection, summed over the phases."""

    time_s: float
    import_kwh: float
    export_kwh: float
    kw: float

    @property
    def net_kwh(self):
        return self.import_kwh - self.export_kwh


def simulate_grid(period_s=300, days=3, peak_kw=3.0, other_phases_kw=0.0) -> Iterator[GridState]:
    """Yield a cloudy solar home's state every `period_s`. Its power changes every minute.

    `other_phases_kw` is a constant load on phases that are metered separately from the solar one.
    """
    rng = random.Random(7)
    import_kwh = export_kwh = 0.0
    load_kw, clearness = 0.3, 1.0
    for elapsed_s in range(0, days * DAY_S + 1, 60):
        if rng.random() < 0.05:
            load_kw = rng.choice([0.2, 0.3, 0.4, 2.0])
        if rng.random() < 0.1:
            clearness = rng.uniform(0.1, 1)
        kw = load_kw - peak_kw * clearness * max(-sin(2 * pi * (elapsed_s / DAY_S + 0.25)), 0)
        if elapsed_s % period_s == 0:
            yield GridState(MIDNIGHT_S + elapsed_s, import_kwh, export_kwh, kw + other_phases_kw)
        import_kwh += (max(kw, 0) + other_phases_kw) / 60
        export_kwh += max(-kw, 0) / 60


def meter_messages(settings, messages, channel="mains", restarts=False) -> MeteringHarness:
    """Decode and meter `messages`, each a tuple of arrival time, topic and payload."""
    plan = build_meter_plan(settings, channel)
    decoders = {decoder.topic: decoder for decoder in plan.decoders}
    harness = MeteringHarness(*plan.streams, wall_s=MIDNIGHT_S, restarts=restarts)
    for arrival_s, topic, payload in messages:
        harness.advance_time(arrival_s - harness.wall_s)
        samples = decoders[topic].decode_payload(encode_payload(payload), arrival_s)
        harness.meters.add_samples(samples, Arrival(harness.wall_s, harness.uptime_s))
    return harness.close_all()
