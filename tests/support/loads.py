"""Two-level loads, and the readings that meters with different reporting patterns send of them."""

from typing import NamedTuple

import numpy as np

from loadlens.arrays import Floats
from loadlens.metering.aggregation import BucketTiming
from loadlens.metering.batch import StreamSeries, aggregate_series
from loadlens.models.readings import DAY_S, HOUR_S
from tests.support.metering import MONDAY_2015_S, MeteringHarness


class Load(NamedTuple):
    """A power of `kw[i]` from `time_s[i]` to `time_s[i + 1]`, in seconds from the start."""

    time_s: Floats
    kw: Floats

    def integrate_kwh(self, time_s):
        """Return the energy from the start to each of `time_s`."""
        total_kwh = np.append(0, np.cumsum(self.kw * np.diff(self.time_s))) / HOUR_S
        return np.interp(time_s, self.time_s, total_kwh)


def build_daily_load(base_kw, running_kw, duration_s, day_count=3):
    """Return a load that runs for `duration_s` from 07:00 on each day."""
    starts_s = 7 * HOUR_S + DAY_S * np.arange(day_count)
    edges_s = np.column_stack([starts_s, starts_s + duration_s]).ravel()
    kw = [base_kw, *[running_kw, base_kw] * day_count]
    return Load(np.array([0, *edges_s, day_count * DAY_S], float), np.array(kw))


def sample_load(load, kind, period_s):
    """Return the times and values of a meter's readings. A `period_s` of None is on change."""
    if period_s is None:
        return load.time_s, np.append(load.kw, load.kw[-1])
    edges_s = np.arange(0, load.time_s[-1] + 1, period_s)
    kwh = np.diff(load.integrate_kwh(edges_s)).clip(0)
    return edges_s[:-1], kwh if kind == "interval" else kwh * HOUR_S / period_s


def meter_live(stream, time_s, values, **options):
    """Return a closed harness that has received each reading at its time. NaN is offline."""
    harness, previous_s = MeteringHarness(stream, **options), time_s[0]
    for reading_s, value in zip(np.asarray(time_s).tolist(), list(values), strict=True):
        if reading_s - previous_s > HOUR_S:
            harness.advance_time(reading_s - previous_s)
        value = value.item() if isinstance(value, np.generic) else value
        harness.send_reading(MONDAY_2015_S + reading_s, value if value == value else None)
        previous_s = reading_s
    return harness.close_all()


def meter_both_ways(stream, time_s, values, end_s, **options):
    """Assert that live readings and a file give equal hours until `end_s`.

    Returns the kWh or mean of each hour, the coverage of each hour, and the live harness.
    """
    harness = meter_live(stream, time_s, values, **options)
    series = StreamSeries(stream, MONDAY_2015_S + np.asarray(time_s), np.asarray(values, float))
    arrays = aggregate_series([series], BucketTiming(HOUR_S))[0][stream.channel]
    tables = np.zeros((2, 2, int(end_s // HOUR_S)))
    for table, rows in zip(
        tables,
        ([bucket[1:4] for bucket in harness.buckets.values()], zip(*arrays[:3], strict=True)),
        strict=True,
    ):
        for start_s, value, coverage in rows:
            if (index := int((start_s - MONDAY_2015_S) // HOUR_S)) < table.shape[1]:
                table[:, index] = value, coverage
    np.testing.assert_allclose(tables[0], tables[1], rtol=1e-9, atol=1e-7)
    return *tables[0], harness
