"""The minutes that live readings and whole series give."""

import numpy as np
import pytest

from loadlens.metering.aggregation import BucketTiming
from loadlens.metering.batch import StreamSeries, aggregate_series
from loadlens.metering.gross_minutes import compute_gross_minutes
from loadlens.metering.minute_arrays import ChannelMinutes
from loadlens.metering.minute_codec import decode_minutes, decode_profile
from loadlens.models.readings import HOUR_S, Stream
from tests.support.metering import MONDAY_2015_S as T0
from tests.support.metering import MeteringHarness

HOUR_COUNT = 4
MINUTE_COUNT = 60 * HOUR_COUNT
REGISTER, POWER = Stream("mains", "register"), Stream("mains", "power")


def build_load_kw(base_kw=0.33):
    """Return the kW of each minute: a base load, a kettle and an oven."""
    kw = np.full(MINUTE_COUNT, base_kw)
    kw[20:24] += 2.2
    kw[100:140] += 3.1
    return kw


def sample_power(kw, period_s, stream=POWER):
    time_s = np.arange(0, 60 * len(kw) + 1, period_s)
    return StreamSeries(stream, T0 + time_s, np.append(kw, kw[-1])[time_s // 60])


def sample_register(kw, period_s, step_kwh, refresh_s=1, stream=REGISTER):
    time_s = np.arange(0, 60 * len(kw) + 1, period_s)
    running_kwh = 500.0437 + np.append(0, kw.cumsum() / 60)
    kwh = np.interp(time_s // refresh_s * refresh_s, 60 * np.arange(len(kw) + 1), running_kwh)
    return StreamSeries(stream, T0 + time_s, (kwh // step_kwh * step_kwh).round(6))


def send_series(all_series, **options):
    harness = MeteringHarness(*(series.stream for series in all_series), **options)
    readings = [
        (time_s, value, index)
        for index, series in enumerate(all_series)
        for time_s, value in zip(series.time_s.tolist(), series.values.tolist(), strict=True)
    ]
    for reading in sorted(readings):
        harness.send_reading(*reading)
    return harness


def decode_buckets(buckets):
    profiles = [bucket.minutes and decode_profile(bucket.minutes) for bucket in buckets]
    return decode_minutes(profiles, np.array([bucket.value for bucket in buckets]))


def meter_minutes(*all_series, channel="mains"):
    """Assert that live readings and a series agree, and return kW by minute and the resolutions."""
    harness = send_series(all_series, batch=20).close_all()
    live = decode_buckets([harness.buckets[channel, T0 + h * HOUR_S] for h in range(HOUR_COUNT)])
    arrays = aggregate_series(all_series, BucketTiming(HOUR_S), with_minutes=True)[0][channel]
    kw, resolution_s = arrays.get_minutes().select_rows(slice(HOUR_COUNT))
    np.testing.assert_allclose(live.kw, kw, atol=0.002)
    np.testing.assert_equal(live.resolution_s, resolution_s)
    np.testing.assert_allclose(np.nansum(kw, axis=1) / 60, arrays.value[:HOUR_COUNT], atol=1e-5)
    return kw.ravel(), resolution_s.tolist()


@pytest.mark.parametrize("period_s", [10, 60])
def test_fine_readings_give_the_load_of_each_minute(period_s):
    load_kw = build_load_kw()
    for series in (sample_power(load_kw, period_s), sample_register(load_kw, period_s, 1e-6)):
        kw, resolution_s = meter_minutes(series)
        np.testing.assert_allclose(kw, load_kw, atol=0.001)
        assert resolution_s == [60] * HOUR_COUNT


@pytest.mark.parametrize("period_s", [300, 600, 900, 1800, HOUR_S])
def test_resolution_is_the_period_of_a_slower_meter(period_s):
    load_kw = build_load_kw()
    kw, resolution_s = meter_minutes(sample_register(load_kw, period_s, 1e-6))
    cell = period_s // 60
    np.testing.assert_allclose(kw, load_kw.reshape(-1, cell).mean(axis=1).repeat(cell), atol=0.001)
    assert resolution_s == [period_s] * HOUR_COUNT
    assert meter_minutes(sample_power(load_kw, period_s))[1] == [period_s] * HOUR_COUNT


@pytest.mark.parametrize("period_s", [10, 60, 300])
@pytest.mark.parametrize("step_kwh", [0.001, 1 / 375, 0.01, 0.1, 1.0])
@pytest.mark.parametrize("load_kw", [0.17, 0.83, 2.9])
def test_a_coarse_register_shows_no_pulses_under_a_constant_load(load_kw, step_kwh, period_s):
    kw, _ = meter_minutes(sample_register(np.full(MINUTE_COUNT, load_kw), period_s, step_kwh))
    assert np.ptp(kw.reshape(-1, 60), axis=1).max() < 0.05 + 0.1 * load_kw + min(step_kwh, 0.1)


def test_a_coarse_register_keeps_real_loads_and_reports_its_resolution():
    load_kw = build_load_kw()
    kw, resolution_s = meter_minutes(sample_register(load_kw, 60, 0.01))
    assert np.abs(kw - load_kw).mean() < 0.03 and kw[20:24].mean() > 2.2
    assert max(resolution_s) == 120
    kw, resolution_s = meter_minutes(sample_register(load_kw, 10, 0.1))
    assert kw[103:137].min() > 3.1 and kw[60:85].max() < 0.4
    assert 900 <= resolution_s[3] <= 1200
    assert meter_minutes(sample_register(load_kw, 60, 1.0))[1][3] == HOUR_S


def test_a_register_that_is_refreshed_less_often_than_published_shows_no_pulses():
    load_kw = 0.5 + 0.05 * np.sin(np.arange(MINUTE_COUNT) / 20)
    kw, resolution_s = meter_minutes(sample_register(load_kw, 30, 0.001, refresh_s=600))
    assert np.abs(kw - load_kw)[60:].max() < 0.06
    assert resolution_s == [600] * HOUR_COUNT


def test_compiled_register_smoothing_equals_the_interpreted_one(monkeypatch):
    monkeypatch.setattr("loadlens.metering.batch.MIN_COMPILED_REGISTER_SPANS", 0)
    load_kw = np.random.default_rng(3).lognormal(-1, 1, MINUTE_COUNT // 6).repeat(6)
    kw, _ = meter_minutes(sample_register(load_kw, 20, 0.01))
    assert np.abs(kw - load_kw).mean() < 0.1


def test_an_idle_plug_with_a_register_stays_at_zero():
    load_kw = build_load_kw(base_kw=0.0)
    kw, _ = meter_minutes(sample_register(load_kw, 60, 0.001))
    np.testing.assert_allclose(kw, load_kw, atol=0.06)  # one step in a minute
    assert not kw[load_kw == 0].any()


@pytest.mark.parametrize(("period_s", "step_kwh"), [(10, 0.01), (60, 0.1), (HOUR_S, 0.001)])
def test_power_gives_the_shape_and_the_register_the_energy(period_s, step_kwh):
    load_kw = build_load_kw()
    register = sample_register(load_kw, period_s, step_kwh)
    kw, resolution_s = meter_minutes(register, sample_power(0.93 * load_kw, 10))
    np.testing.assert_allclose(kw, load_kw, rtol=0.04 + step_kwh)
    assert resolution_s == [60] * HOUR_COUNT


def test_power_that_is_reported_on_change_has_fine_resolution():
    minutes = np.array([0, 1, 8, 11, 30, 32, 79, 85, 118, 170, 177, 203, 240])
    levels_kw = np.resize([0.1, 2.0], len(minutes))
    kw, resolution_s = meter_minutes(StreamSeries(POWER, T0 + 60.0 * minutes, levels_kw))
    np.testing.assert_allclose(kw, levels_kw[:-1].repeat(np.diff(minutes)), atol=0.001)
    assert max(resolution_s) <= 120


def test_phases_are_netted_into_import_and_export():
    load_kw = build_load_kw()
    phases = [
        sample_power(kw, 30, Stream("mains", "power", phase, negative_channel="export"))
        for phase, kw in (("a", load_kw), ("b", np.full(MINUTE_COUNT, -1.0)))
    ]
    np.testing.assert_allclose(meter_minutes(*phases)[0], (load_kw - 1).clip(0), atol=0.001)
    export_kw, _ = meter_minutes(*phases, channel="export")
    np.testing.assert_allclose(export_kw, (1 - load_kw).clip(0), atol=0.001)


def test_an_outage_is_missing_and_late_readings_fill_it():
    load_kw = build_load_kw()
    stream, time_s, values, _ = sample_power(load_kw, 60)
    is_late = (time_s >= T0 + 90 * 60) & (time_s < T0 + 110 * 60)
    harness = send_series([StreamSeries(stream, time_s[~is_late], values[~is_late])]).close_all()
    key = "mains", T0 + HOUR_S
    assert (
        np.isnan(decode_buckets([harness.buckets[key]]).kw[0]).tolist() == is_late[60:120].tolist()
    )
    for reading in zip(time_s[is_late].tolist(), values[is_late].tolist(), strict=True):
        harness.send_reading(*reading)
    np.testing.assert_allclose(decode_buckets([harness.buckets[key]]).kw[0], load_kw[60:120], 1e-3)


def compute_solar_home(load_kw, solar_kw, solar_period_s):
    """Return the gross minutes of a home whose inverter reports means over `solar_period_s`."""
    cell, net_kw = solar_period_s // 60, load_kw - solar_kw
    channels = {
        name: ChannelMinutes(kw.reshape(-1, 60).astype(np.float32), np.full(HOUR_COUNT, period_s))
        for name, kw, period_s in (
            ("mains", net_kw.clip(0), 60),
            ("export", (-net_kw).clip(0), 60),
            ("solar", solar_kw.reshape(-1, cell).mean(axis=1).repeat(cell), solar_period_s),
        )
    }
    start_s = HOUR_S * np.arange(HOUR_COUNT)
    return compute_gross_minutes(start_s, channels, load_kw.reshape(-1, 60).mean(axis=1))


@pytest.mark.parametrize("solar_period_s", [60, 300, 900, HOUR_S])
def test_a_slow_inverter_adds_no_steps_to_the_gross_load(solar_period_s):
    load_kw = build_load_kw()
    kw, resolution_s = compute_solar_home(
        load_kw, np.linspace(0.5, 5, MINUTE_COUNT), solar_period_s
    )
    assert np.abs(kw.ravel() - load_kw)[60:180].max() < 0.02
    assert resolution_s.tolist() == [60] * HOUR_COUNT


@pytest.mark.parametrize("solar_period_s", [300, 900, HOUR_S])
def test_clouds_that_a_slow_inverter_misses_are_not_shown_as_loads(solar_period_s):
    solar_kw = np.random.default_rng(0).choice([1.0, 4.0], MINUTE_COUNT // 4).repeat(4)
    kw, resolution_s = compute_solar_home(np.full(MINUTE_COUNT, 0.4), solar_kw, solar_period_s)
    np.testing.assert_allclose(kw, 0.4, atol=0.01)
    assert resolution_s.tolist() == [solar_period_s] * HOUR_COUNT
