import msgspec
import numpy as np
import pytest

from loadlens.metering.aggregation import BucketTiming
from loadlens.metering.batch import StreamSeries, aggregate_series
from loadlens.metering.journal import decode_page
from loadlens.models.readings import DAY_S, HOUR_S, Stream
from tests.support.loads import build_daily_load, meter_both_ways, sample_load
from tests.support.metering import MONDAY_2015_S as T0
from tests.support.metering import MeteringHarness

POWER = Stream("mains", "power")

# Standby kW, running kW and the seconds of running per day.
DAILY_LOADS = {
    "instant water heater": (0.08, 27.0, 600),
    "building": (5.0, 60.0, 10 * HOUR_S),
    "chiller": (0.1, 45.0, 10 * HOUR_S),
    "exactly 1000 times the standby": (0.4, 400.0, 8 * HOUR_S),
    "just below the 16-bit limit": (0.5, 63.5, 9 * HOUR_S),
    "one reading per day": (2.0, 300.0, 300),
    "furnace": (0.03, 20_000.0, 900),
}


@pytest.mark.parametrize(("kind", "period_s"), [("power", 300), ("power", None), ("interval", 900)])
@pytest.mark.parametrize("name", DAILY_LOADS)
def test_daily_load_is_metered_in_full(name, kind, period_s):
    load = build_daily_load(*DAILY_LOADS[name])
    stream, readings = Stream("mains", kind, period_s=period_s), sample_load(load, kind, period_s)
    kwh, coverage, _ = meter_both_ways(stream, *readings, 3 * DAY_S, restarts=True)
    assert kwh == pytest.approx(np.diff(load.integrate_kwh(HOUR_S * np.arange(73))))
    assert coverage.min() == 1


@pytest.mark.parametrize("name", ["instant water heater", "building", "chiller"])
def test_common_load_is_never_rejected(name):
    readings = sample_load(build_daily_load(*DAILY_LOADS[name]), "power", 300)
    assert meter_both_ways(POWER, *readings, 3 * DAY_S)[2].reasons == []


def test_rejected_hours_are_missing_until_the_load_recurs():
    harness = MeteringHarness(POWER).replay_values([0.4] * 8 + [400.0] * 8 + [0.4] * 8)
    assert harness.get_series(field="start_s") == [T0 + hour * HOUR_S for hour in (0, 1, 4)]
    assert harness.reasons == ["unit_change"] * 8
    harness.replay_values([410.0] * 4, start_s=T0 + 6 * HOUR_S).close_all()
    assert harness.get_series() == [0.4, 0.4, 400, 400, 0.4, 0.4, 410]


def test_restored_readings_of_a_file_are_not_reported_as_rejected():
    time_s, kw = sample_load(build_daily_load(0.4, 400.0, HOUR_S), "power", 60)
    assert aggregate_series([StreamSeries(POWER, T0 + time_s, kw)], BucketTiming(HOUR_S))[1] == []


def test_lasting_load_that_no_unit_change_explains_is_restored():
    harness = MeteringHarness(POWER).replay_values([0.1] * 4 + [900.0] * 12).close_all()
    assert harness.get_series() == [0.1, 900, 900, 900]


@pytest.mark.parametrize("standby_kw", [0.0, 0.001])
def test_unit_change_stays_rejected_although_the_load_cycles(standby_kw):
    cycle_kw = np.array([standby_kw] * 4 + [2.0] * 4)
    values = [*np.tile(cycle_kw, 3).tolist(), *(1000 * np.tile(cycle_kw, 40)).tolist()]
    harness = MeteringHarness(POWER).replay_values(values).close_all()
    assert max(harness.get_series()) == 2.0
    assert set(harness.reasons) == {"unit_change"}


def test_daily_export_sent_as_unsigned_16_bit_stays_rejected():
    time_s = np.arange(0, 4 * DAY_S, 300.0)
    net_kw = 0.4 - 4 * np.sin(2 * np.pi * (time_s / DAY_S - 0.25)).clip(0)
    kwh, _, harness = meter_both_ways(POWER, time_s, net_kw % 65.536, 4 * DAY_S)
    assert kwh.sum() == pytest.approx(net_kw.clip(0).sum() / 12)
    assert set(harness.reasons) == {"unsigned"}


def test_rare_equal_spikes_stay_rejected():
    values = ([0.6] * 1500 + [5000.0]) * 3 + [0.6]
    harness = MeteringHarness(POWER, batch=100).replay_values(values, 10).close_all()
    assert max(harness.get_series()) == 0.6


@pytest.mark.parametrize("seed", range(4))
def test_restoration_is_independent_of_the_arrival_order(seed):
    rng = np.random.default_rng(seed)
    time_s, kw = sample_load(build_daily_load(0.4, 400.0, HOUR_S), "power", 900)
    harness = MeteringHarness(POWER, batch=3, restarts=True)
    for index in np.argsort(time_s + 2 * DAY_S * rng.random(len(kw)) ** 4):
        harness.send_reading(T0 + float(time_s[index]), float(kw[index]))
    assert harness.close_all().get_series() == pytest.approx(kw.reshape(-1, 4).mean(axis=1))


def test_state_of_version_1_keeps_its_field_positions():
    fields = [1, T0, 60.0, 12, 0.5, [], 0.4, 0.25, "", T0, 0.4]
    cleaner = decode_page(msgspec.msgpack.encode([fields, T0, []])).cleaner
    assert (cleaner.min_kw, cleaner.since_s, cleaner.level) == (0.25, T0, 0.4)
    assert cleaner.suspect_runs == ()
