"""Small synthetic buildings with known associations."""

import numpy as np
from scipy.signal import lfilter

from loadlens.models.buildings import Records

MONDAY_S = 1_767_571_200  # 2026-01-05 00:00 UTC


def make_start_times_s(days):
    return MONDAY_S + 900 * np.arange(96 * days)


def is_open(start_s):
    """Return a mask of the times on weekdays from 08:00 to 18:00."""
    hours = (start_s - MONDAY_S) / 3600
    return (hours % 24 >= 8) & (hours % 24 < 18) & (hours % 168 < 120)


def make_office_records(days=28, **extra_columns):
    """Electricity is about 60 kW during opening hours and 20 kW otherwise."""
    start_s = make_start_times_s(days)
    electricity = np.random.default_rng(0).normal(np.where(is_open(start_s), 60, 20), 2)
    return make_timed_records(start_s, electricity=electricity, **extra_columns)


def make_timed_records(start_s, **columns):
    return Records(columns, {"electricity": "kW"}, start_s, np.zeros_like(start_s), 900)


def simulate_ar1(rng, length, time_constant):
    """Return an AR(1) series whose autocorrelation decays by 1/e in `time_constant` records."""
    return lfilter([1], [1, -np.exp(-1 / time_constant)], rng.normal(size=length))


def make_text_column(values):
    return np.array(values, dtype=object)
