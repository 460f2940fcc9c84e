from random import Random

import numpy as np
import pytest

from loadlens.metering.aggregation import BucketTiming
from loadlens.models.readings import HOUR_S, QUARTER_S, Stream
from tests.support.metering import MONDAY_2015_S as T0
from tests.support.metering import MeteringHarness

HOURLY_KWH = [0.7, 0.3, 2.4, 0.6, 1.8, 0.2, 0.9, 3.1, 0.5, 0.4, 1.1, 0.8] * 2
MINUTES = np.arange(60 * len(HOURLY_KWH) + 1)
POWER_KW = np.append(np.repeat(HOURLY_KWH, 60), 0) * (1 + 0.1 * (-1) ** MINUTES)
TRUE_KWH = 500 + np.append(0, np.cumsum(POWER_KW[:-1] / 60))
HOURLY_REGISTER = np.where(MINUTES % 60, np.nan, TRUE_KWH)


def meter_readings(register_kwh, power_kw=POWER_KW, channel="mains", **options):
    """Send one register and one power reading a minute. NaN is not sent."""
    harness = MeteringHarness(Stream(channel, "register"), Stream(channel, "power"), **options)
    for minute, values in enumerate(zip(register_kwh.tolist(), power_kw.tolist(), strict=True)):
        for index, value in enumerate(values):
            if value == value:
                harness.send_reading(T0 + 60 * minute, value, index)
    return harness.close_all()


def freeze_register(from_minute, until_minute, *, catches_up):
    values = TRUE_KWH.copy()
    values[from_minute:until_minute] = values[from_minute]
    if not catches_up:
        values[until_minute:] -= TRUE_KWH[until_minute - 1] - TRUE_KWH[from_minute]
    return values


def replace_values(values, minutes, replacement):
    values = values.copy()
    values[minutes] = replacement
    return values


# The register's readings, and whether they are reported as a fault.
CASES = {
    "exact": (TRUE_KWH, False),
    "hourly": (HOURLY_REGISTER, False),
    "hourly, one value repeated": (replace_values(HOURLY_REGISTER, 180, TRUE_KWH[120]), False),
    "hourly, cached": (TRUE_KWH[MINUTES // 60 * 60], False),
    "hourly, cached 10 minutes late": (TRUE_KWH[(MINUTES - 10).clip(0) // 60 * 60], False),
    "twice a day": (np.where(MINUTES % 720, np.nan, TRUE_KWH), False),
    "resolution of 0.1 kWh": (np.floor(TRUE_KWH * 10) / 10, False),
    "resolution of 1 kWh": (np.floor(TRUE_KWH), False),
    "absent for 10 hours": (replace_values(TRUE_KWH, slice(200, 800), np.nan), False),
    "absent until the end": (replace_values(TRUE_KWH, slice(200, None), np.nan), False),
    "jump": (TRUE_KWH + 4000 * (MINUTES > 300), False),
    "frozen throughout": (np.full(len(MINUTES), 57.31), True),
    "frozen for 4 hours": (freeze_register(100, 340, catches_up=False), True),
    "frozen for 4 hours, then catching up": (freeze_register(100, 340, catches_up=True), True),
    "frozen for 15 hours": (freeze_register(100, 1000, catches_up=False), True),
    "frozen for 15 hours, then catching up": (freeze_register(100, 1000, catches_up=True), True),
    "a tenth of the true scale": (TRUE_KWH / 10, True),
}


@pytest.mark.parametrize("channel", ["mains", "pump"])
@pytest.mark.parametrize("case", CASES)
def test_hours_are_correct_whatever_the_register_does(case, channel):
    register_kwh, is_fault = CASES[case]
    harness = meter_readings(register_kwh, channel=channel, batch=7)
    assert harness.get_series(channel)[:24] == pytest.approx(HOURLY_KWH, abs=0.03)
    assert harness.get_total(channel) == pytest.approx(sum(HOURLY_KWH), rel=0.002)
    assert harness.get_series(channel, "coverage")[:24] == [1] * 24
    assert not any(harness.get_series(channel, "estimated"))
    assert ("register_mismatch" in harness.reasons) == is_fault


@pytest.mark.parametrize("bucket_s", [QUARTER_S, HOUR_S])
@pytest.mark.parametrize("case", CASES)
def test_buckets_do_not_depend_on_batches_or_restarts(case, bucket_s):
    options = {"timing": BucketTiming(bucket_s)}
    expected = meter_readings(CASES[case][0], batch=10**6, **options)
    harness = meter_readings(
        CASES[case][0], batch=Random(case).randrange(5, 60), restarts=True, **options
    )
    assert harness.buckets == expected.buckets


@pytest.mark.parametrize(
    "power_kw", [POWER_KW / 3, POWER_KW * 1.1, POWER_KW * 0 + 0.4, POWER_KW * 0]
)
def test_a_moving_register_gives_the_total_despite_inaccurate_power(power_kw):
    harness = meter_readings(HOURLY_REGISTER, power_kw, batch=7)
    assert harness.get_series()[:24] == pytest.approx(HOURLY_KWH)


def test_the_cached_power_of_a_device_that_is_off_adds_no_energy():
    harness = meter_readings(np.full(len(MINUTES), 9.0), POWER_KW * 0 + 0.03, "solar", batch=7)
    assert harness.get_series("solar") == [0] * 24


def test_one_sample_of_a_brief_load_does_not_overrule_the_register():
    power_kw = replace_values(np.where(MINUTES % 5, np.nan, 0.001), 300, 3.0)
    harness = meter_readings(9 + 0.01 * (MINUTES > 301), power_kw, "kettle", batch=7)
    assert harness.get_total("kettle") == pytest.approx(0.01, abs=1e-6)
