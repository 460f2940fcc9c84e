import pytest

from loadlens.metering.aggregation import BucketTiming
from loadlens.models.readings import HOUR_S, QUARTER_S, Stream
from tests.support.metering import MONDAY_2015_S as T0
from tests.support.metering import NOW_S, MeteringHarness

POWER = Stream("mains", "power", negative_channel="export")
INTERVAL = Stream("mains", "interval", period_s=900)
QUARTERS = BucketTiming(QUARTER_S)

# Readings in kW, the gap between them, then import and export in kWh.
CASES = {
    "error code": ([0.6] * 100 + [-8388.608] + [0.6] * 259, 10, 0.6, 0.0),
    "error code in watts": ([0.6] * 100 + [-8.388608] + [0.6] * 259, 10, 0.6, 0.0),
    "error code first": ([-8388.608] * 3 + [0.6] * 360, 10, 0.6, 0.0),
    "error code at a large site": ([3000.0] * 9 + [-8388.608] + [3000.0] * 50, 60, 3000.0, 0.0),
    "16-bit error code": ([0.6] * 30 + [32.767] + [0.6] * 29, 60, 0.6, 0.0),
    "spike": ([0.6] * 30 + [99.0] + [0.6] * 29, 60, 0.59, 0.0),
    "spike first": ([900.0] + [0.6] * 60, 60, 0.6, 0.0),
    "unit change": ([0.4] * 60 + [400.0] * 60, 60, 0.4, 0.0),
    "unit change, varying": ([0.1, 2.0] * 30 + [120.0, 20.0, 900.0] * 20, 60, 1.05, 0.0),
    "unit change, declared later": ([0.4] * 60 + [400.0] * 60 + [2.0] * 60, 60, 2.4, 0.0),
    "unit change, hourly": ([0.4, 400.0], HOUR_S, 0.4, 0.0),
    "unsigned": ([1.0] * 30 + [4294965.296] * 30, 60, 0.5, 0.0),
    "unsigned first": ([4294965.296] * 30 + [1.0] * 30, 60, 0.5, 0.0),
    "unsigned, 16 bits": ([1.0] * 30 + [63.536] * 30, 60, 0.5, 0.0),
    "both directions": ([1.0] * 30 + [-2.0] * 30, 60, 0.5, 1.0),
    "20 MW site": ([20000.0] * 60, 60, 20000.0, 0.0),
    "plant starts up": ([4.0] * 4 + [150.0] * 4, 900, 154.0, 0.0),
    "first night of a car charger": ([0.003] * 60 + [22.0] * 60, 60, 22.003, 0.0),
}


@pytest.mark.parametrize(("start_s", "restarts"), [(0, False), (2400, True)])
@pytest.mark.parametrize("case", CASES)
def test_power_fault_gives_the_expected_energy(case, start_s, restarts):
    readings, gap_s, import_kwh, export_kwh = CASES[case]
    harness = (
        MeteringHarness(POWER, restarts=restarts)
        .replay_values(readings, gap_s, T0 + start_s)
        .close_all()
    )
    assert (harness.get_total(), harness.get_total("export")) == (import_kwh, export_kwh)


def test_unit_change_is_rejected_and_its_hour_is_missing():
    harness = MeteringHarness(POWER).replay_values([0.4] * 60 + [400.0] * 60, 60).close_all()
    assert harness.get_series(field="coverage") == [1.0]
    assert set(harness.reasons) == {"unit_change"}


def test_max_kw_accepts_a_large_load():
    plant = Stream("mains", "power", max_kw=500)
    assert (
        MeteringHarness(plant).replay_values([0.4] * 60 + [400.0] * 60, 60).close_all().get_total()
        == 400.4
    )


def test_power_reported_on_change_is_held_until_the_next_reading():
    harness = MeteringHarness(POWER)
    for offset_s, kw in [(0, 0.0), (6 * HOUR_S, 2.0), (6 * HOUR_S + 180, 0.0)]:
        harness.send_reading(T0 + offset_s, kw)
    assert harness.close_all().get_series()[:7] == [0, 0, 0, 0, 0, 0, 0.1]
    assert harness.get_total() == 0.1


@pytest.mark.parametrize("restarts", [False, True])
def test_an_outage_is_missing(restarts):
    harness = MeteringHarness(POWER, restarts=restarts).send_live([0.08], 0).send_live([None], 3000)
    harness.send_live([2.4] * 10, 60).close_all()
    assert harness.get_series() == [0.4]
    assert harness.get_series(field="coverage") == [0.1667]


def test_offline_message_ends_the_hold():
    harness = (
        MeteringHarness(POWER)
        .send_live([0.3], 600)
        .send_live([None, None], 6 * HOUR_S)
        .send_live([0.0])
    )
    assert harness.close_all().get_total() == 0.05


@pytest.mark.parametrize("gap_s", [10, 60, 900, HOUR_S])
def test_a_gap_in_regular_power_is_missing(gap_s):
    readings = [1.0] * (3 * HOUR_S // gap_s)
    harness = MeteringHarness(POWER, batch=50).replay_values(readings, gap_s)
    harness.replay_values(readings, gap_s, T0 + 4 * HOUR_S).close_all()
    assert harness.get_series() == [1.0] * 6
    assert ("mains", T0 + 3 * HOUR_S) not in harness.buckets


def test_max_gap_ends_the_hold():
    harness = MeteringHarness(Stream("mains", "power", max_gap_s=120)).replay_values(
        [3.0, 3.0], 1800
    )
    assert harness.close_all().get_total() == 0.2


def test_one_day_of_1_hz_power_is_integrated():
    harness = MeteringHarness(POWER, batch=600).replay_values([0.5] * 86_400, 1).close_all()
    assert harness.get_series() == [0.5] * 24


def test_negative_power_is_clamped_to_zero_unless_the_stream_is_signed():
    harness = MeteringHarness(Stream("solar", "power"), Stream("battery", "power", signed=True))
    for stream in (0, 1):
        harness.replay_values([-2.0] * 4, stream=stream)
    assert (harness.close_all().get_series("solar"), harness.get_series("battery")) == (
        [0.0],
        [-2.0],
    )


@pytest.mark.parametrize(("stamp_at_end", "expected_kwh"), [(False, [1.75]), (True, [0.5, 1.25])])
def test_interval_starts_or_ends_at_its_timestamp(stamp_at_end, expected_kwh):
    stream = Stream("mains", "interval", period_s=900, stamp_at_end=stamp_at_end)
    assert (
        MeteringHarness(stream).replay_values([0.5, 1.0, 0.25]).close_all().get_series()
        == expected_kwh
    )


@pytest.mark.parametrize(("hours", "estimated"), [(1, False), (2, True)])
def test_long_interval_is_distributed_and_flagged_if_over_an_hour(hours, estimated):
    harness = MeteringHarness(Stream("mains", "interval", period_s=hours * HOUR_S), timing=QUARTERS)
    assert harness.replay_values([2.0 * hours]).close_all().get_series() == [0.5] * 4 * hours
    assert set(harness.get_series(field="estimated")) == {estimated}


def test_interval_outlier_is_rejected_and_a_short_peak_is_accepted():
    harness = MeteringHarness(INTERVAL).replay_values([0.1, 91000.0, 0.1, 30.0, 0.1]).close_all()
    assert harness.get_series() == [30.2, 0.1]
    assert harness.get_series(field="coverage") == [0.75, 0.25]


def test_peak_is_the_highest_quarter_hour_if_the_resolution_suffices():
    assert MeteringHarness(INTERVAL).replay_values([0.1, 0.9, 0.2, 0.3]).close_all().get_series(
        field="peak_kw"
    ) == [3.6]
    hourly = MeteringHarness(Stream("mains", "register")).replay_values([1.0, 2.0], HOUR_S)
    assert hourly.close_all().get_series(field="peak_kw") == [None]


def test_a_gauge_is_averaged_over_time():
    harness = MeteringHarness(Stream("air", "gauge"), timing=QUARTERS)
    for offset_s, celsius in [(0, -3.0), (600, 6.0), (900, 21.1)]:
        harness.send_reading(T0 + offset_s, celsius)
    assert harness.close_all().get_series("air")[:2] == [0.0, 21.1]


def test_an_hourly_gauge_fills_each_quarter_hour():
    harness = MeteringHarness(Stream("air", "gauge"), timing=QUARTERS).replay_values(
        [1.0, 2.0, 3.0], HOUR_S
    )
    assert harness.close_all().get_series("air") == [1.0] * 4 + [2.0] * 4 + [3.0] * 4


def test_bucket_takes_the_state_with_the_longest_duration():
    harness = MeteringHarness(Stream("fan", "state"), timing=QUARTERS, restarts=True)
    harness.send_live(["off"], 200).send_live(["on"], 5 * HOUR_S).send_live(["off"], 1100)
    assert harness.get_series("fan") == ["on"] * 20 + ["off"]
    assert min(harness.buckets) == ("fan", NOW_S)


def test_timestamped_offline_message_ends_the_hold_idempotently():
    harness = MeteringHarness(Stream("mains", "power", max_gap_s=7200))
    for _ in range(2):
        harness.replay_values([1.0, 2.0, None, 3.0, None], gap_s=3600)
    assert harness.advance_time(600).get_series() == [1.0, 2.0, 3.0]
