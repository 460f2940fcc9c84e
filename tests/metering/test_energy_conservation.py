"""Random realistic loads lose no energy to the plausibility rules or to the hold timeouts.

LOADLENS_SEED_COUNT sets the number of random meters.
"""

import os

import numpy as np
import pytest

from loadlens.models.readings import DAY_S, HOUR_S, Stream
from tests.support.loads import Load, meter_both_ways, sample_load

SEED_COUNT = int(os.environ.get("LOADLENS_SEED_COUNT", "60"))
MAX_READING_COUNT = 1500


def draw_log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def generate_load(rng, period_s):
    """Return 3 to 7 cycles of 30 W to 20 MW, with a duty of 0.5% to 100% and any standby load."""
    running_kw, duty = draw_log_uniform(rng, 0.03, 20_000), draw_log_uniform(rng, 0.005, 1.2)
    base_kw = running_kw * rng.choice([0, 0.001, *[draw_log_uniform(rng, 1e-4, 0.5)] * 4])
    cycle_count = int(rng.integers(3, 8))
    max_cycle_s = min(DAY_S, MAX_READING_COUNT * (period_s or DAY_S) / cycle_count)
    cycle_s = rng.choice([max_cycle_s, draw_log_uniform(rng, max_cycle_s / 8, max_cycle_s)])
    jitter = rng.choice([0, 0.2])
    running_s = min(duty, 1) * cycle_s * rng.uniform(1 - jitter, 1 + jitter, cycle_count)
    idle_s = max(1 - duty, 0) * cycle_s * rng.uniform(1 - jitter, 1 + jitter, cycle_count)
    durations_s = np.column_stack([idle_s, running_s]).ravel()
    kw = np.tile([base_kw, running_kw], cycle_count) * rng.uniform(
        1 - jitter / 2, 1 + jitter / 2, 2 * cycle_count
    )
    if duty < 1:
        durations_s, kw = np.append(durations_s, idle_s[0]), np.append(kw, base_kw)
        durations_s[0] *= rng.choice([0, rng.random(), 1])
    is_kept = durations_s >= 1
    return Load(np.append(0, durations_s[is_kept].round().cumsum()), kw[is_kept])


def generate_meter(seed):
    """Return a stream, its readings' times and values, and the true kWh until the last reading."""
    rng = np.random.default_rng(seed)
    kind = ("power", "interval", "power")[seed % 3]
    period_s = None if seed % 3 == 2 else int(rng.choice([10, 60, 300, 900, HOUR_S]))
    load = generate_load(rng, period_s)
    while period_s is None and (load.kw[1:] > load.kw[:-1] / 2).all():
        load = generate_load(rng, period_s)  # a constant load has no changes to report
    time_s, values = sample_load(load, kind, period_s)
    if period_s is None:
        time_s = np.append(time_s[:-1], np.ceil(time_s[-1] / HOUR_S) * HOUR_S)
        values[-1] = np.nan
        true_kwh = np.sum(values[:-1] * np.diff(time_s)) / HOUR_S
    else:
        values = values * rng.lognormal(0, rng.choice([0, 0.03, 0.3]), len(values))
        true_kwh = values.sum() * (period_s / HOUR_S if kind == "power" else 1)
    stream = Stream(str(rng.choice(["mains", "machine"])), kind, period_s=period_s)
    return stream, time_s, values, true_kwh


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_stored_energy_is_within_one_percent_of_the_truth(seed):
    stream, time_s, values, true_kwh = generate_meter(seed)
    kwh, _, _ = meter_both_ways(
        stream,
        time_s,
        values,
        time_s[-1] + 2 * HOUR_S,
        batch=(1, 7)[seed % 2],
        restarts=seed % 4 == 1,
    )
    assert kwh.sum() == pytest.approx(true_kwh, rel=0.01)
