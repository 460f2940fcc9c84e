"""A register's stored energy is within 1% of the truth, or the shortfall is marked missing."""

import os

import numpy as np
import pytest

from loadlens.metering.cleaner import UNCONFIRMED_LIMIT_KW
from loadlens.models.readings import DAY_S, HOUR_S, Stream
from tests.support.metering import MONDAY_2015_S as T0
from tests.support.metering import MeteringHarness

SEED_COUNT = int(os.environ.get("LOADLENS_SEED_COUNT", "24"))
DAY_COUNT = 6
REGISTER, POWER = Stream("mains", "register"), Stream("mains", "power")


def generate_load_kw(rng):
    """Return a load of 30 W to 20 MW by minute, which runs once a day for 0.5% to 100% of it."""
    running_kw = 10 ** rng.uniform(np.log10(0.03), np.log10(20_000))
    run_minutes = round(1440 * 10 ** rng.uniform(np.log10(0.005), 0))
    kw = np.full(DAY_COUNT * 1440, running_kw * rng.choice([0, 0.002, 0.1]))
    for day in range(DAY_COUNT):
        start = day * 1440 + rng.integers(1440 - run_minutes + 1)
        kw[start : start + run_minutes] = running_kw * rng.uniform(0.8, 1.2)
    return kw * rng.uniform(0.97, 1.03, len(kw))


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_energy_is_conserved_for_any_load_and_reporting_pattern(seed):
    rng = np.random.default_rng(seed)
    kw, period = generate_load_kw(rng), int(rng.choice([5, 15, 30, 60]))
    true_kwh = np.append(0, np.cumsum(kw / 60))
    resolution_kwh = rng.choice([0.001, 0.01, 0.1]) * (true_kwh[-1] > 50) or 0.0001
    register_kwh = (rng.uniform(0, 9e4) + true_kwh) // resolution_kwh * resolution_kwh
    minutes = np.arange(0, len(true_kwh), period)
    is_sent = rng.random(len(minutes)) > rng.choice([0, 0.05])
    outage_start = rng.integers(len(minutes) // 3, len(minutes) // 2)
    is_sent[outage_start : outage_start + rng.choice([0, 120, 1440]) // period] = False
    if rng.random() < 0.3:  # reports on change
        is_sent[1:] &= np.diff(register_kwh[minutes]) != 0
    is_sent[[0, -1]] = True

    harness = MeteringHarness(REGISTER, batch=int(rng.choice([3, 50])), restarts=seed % 2)
    for minute in minutes[is_sent].tolist():
        harness.send_reading(T0 + 60 * minute, float(register_kwh[minute]))
    buckets = harness.close_all().buckets

    hour_starts_s = T0 + HOUR_S * np.arange(24 * DAY_COUNT)
    is_missing = [
        ("mains", start_s) not in buckets or buckets["mains", start_s].coverage < 1
        for start_s in hour_starts_s
    ]
    missing_kwh = np.diff(true_kwh[::60])[is_missing].sum()
    shortfall_kwh = true_kwh[-1] - harness.get_total()
    assert -0.01 * true_kwh[-1] <= shortfall_kwh <= 0.01 * true_kwh[-1] + missing_kwh
    assert missing_kwh == 0 or harness.reasons
    if kw.max() < UNCONFIRMED_LIMIT_KW:
        assert shortfall_kwh <= 0.01 * true_kwh[-1]


@pytest.mark.parametrize("day_count", [2, 60])
def test_a_register_that_returns_does_not_overwrite_hours_measured_by_power(day_count):
    harness = MeteringHarness(REGISTER, batch=20).replay_values([100 + n / 8 for n in range(97)])
    harness.advance_time(600).restart_meters(POWER)
    hourly_kw = [0.2, 0.8] * 12 * day_count
    harness.replay_values([*np.repeat(hourly_kw, 4).tolist(), None], 900, T0 + DAY_S)
    harness.advance_time(600).restart_meters(REGISTER)
    values = [112 + 12 * day_count + n / 8 for n in range(1, 97)]
    harness.replay_values(values, 900, T0 + (1 + day_count) * DAY_S + 900).close_all()
    assert harness.get_series() == pytest.approx([0.5] * 24 + hourly_kw + [0.5] * 24)
    assert not any(harness.get_series(field="estimated")[:-24])
