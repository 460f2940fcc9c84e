from collections import Counter
from random import Random

import pytest

from loadlens.models.readings import DAY_S, HOUR_S, Stream
from tests.support.metering import MONDAY_2015_S as T0
from tests.support.metering import NOW_S, MeteringHarness

REGISTER = Stream("mains", "register")
INTERVAL = Stream("mains", "interval", period_s=900)
YEAR_S = 365 * DAY_S
with_and_without_restarts = pytest.mark.parametrize("restarts", [False, True])


def get_kwh_by_hour(harness, origin_s=NOW_S):
    return {(start_s - origin_s) / HOUR_S: b.value for (_, start_s), b in harness.buckets.items()}


def send_live(harness, timestamps_s, values, gap_s):
    for timestamp_s, value in zip(timestamps_s, values, strict=True):
        harness.send_reading(timestamp_s, value)
        harness.advance_time(gap_s)
    return harness


@with_and_without_restarts
@pytest.mark.parametrize(
    "timestamps_s",
    [
        (12, 1812, NOW_S + HOUR_S),
        (-3588, -1788, NOW_S + HOUR_S),
        (946_684_800,) * 3,
        (NOW_S, NOW_S + 5400, NOW_S + HOUR_S),
        (NOW_S, NOW_S - 1800, NOW_S + HOUR_S),
        (NOW_S + HOUR_S, NOW_S + 5400, NOW_S + 7200),
        (NOW_S, NOW_S + 20 * YEAR_S, NOW_S + HOUR_S),
        (NOW_S, NOW_S - 9 * YEAR_S, NOW_S + HOUR_S),
    ],
)
def test_invalid_timestamps_do_not_shift_live_energy(timestamps_s, restarts):
    harness = send_live(
        MeteringHarness(REGISTER, restarts=restarts), timestamps_s, [25.0, 25.3, 25.7], 1800
    )
    assert get_kwh_by_hour(harness.close_all()) == {0: 0.7}


@pytest.mark.parametrize("shift_s", [-HOUR_S, HOUR_S])
@pytest.mark.parametrize("gap_s", [900, 1800, HOUR_S])
@pytest.mark.parametrize("shifted_indices", [{9}, {9, 10}, {9, 11, 13}, set(range(9, 17))])
def test_hour_shifts_in_replay_preserve_total_and_later_hours(shifted_indices, gap_s, shift_s):
    harness = MeteringHarness(REGISTER)
    for index in range(33):
        harness.send_reading(
            T0 + index * gap_s + shift_s * (index in shifted_indices), 10 + index * gap_s / HOUR_S
        )
    assert harness.close_all().get_total() == 32 * gap_s / HOUR_S
    assert harness.get_series()[-2:] == [1.0, 1.0]
    assert len(harness.buckets) == 32 * gap_s / HOUR_S


def test_zone_offset_is_corrected_from_first_reading():
    timestamps_s = [NOW_S - 3 * HOUR_S + 60 * minute for minute in range(61)]
    harness = send_live(
        MeteringHarness(REGISTER), timestamps_s, [5 + 0.01 * n for n in range(61)], 60
    )
    assert get_kwh_by_hour(harness.close_all()) == {0: 0.6}
    assert harness.reasons == ["wrong_clock"]


def test_fast_replay_starting_whole_hours_ago_is_accepted():
    harness = MeteringHarness(REGISTER).replay_values(
        [0.01 * n for n in range(61)], 60, NOW_S - 3 * HOUR_S
    )
    assert get_kwh_by_hour(harness.close_all()) == {-3: 0.6}


def test_live_timestamps_reset_by_years_are_replaced():
    timestamps_s = [NOW_S + 600 * n for n in range(4)] + [T0 + 600 * n for n in range(9)]
    harness = send_live(
        MeteringHarness(REGISTER), timestamps_s, [5 + 0.1 * n for n in range(13)], 600
    )
    assert get_kwh_by_hour(harness.close_all()) == {0: 0.6, 1: 0.6}


@with_and_without_restarts
@pytest.mark.parametrize(
    ("outlier_index", "backlog"), [(0, False), (1, False), (1, True), (6, False), (6, True)]
)
@pytest.mark.parametrize("outlier_s", [0.0, T0 + 5 * YEAR_S, NOW_S, NOW_S + YEAR_S])
def test_outlier_timestamp_does_not_affect_replay(outlier_s, outlier_index, backlog, restarts):
    harness = MeteringHarness(REGISTER, restarts=restarts)
    for index in range(13):
        harness.send_reading(
            outlier_s if index == outlier_index else T0 + 900 * index,
            7 + 0.25 * index,
            backlog=backlog,
        )
    assert harness.meters.closed_until_s == T0 + 2 * HOUR_S
    assert get_kwh_by_hour(harness.close_all(), T0) == {
        0: 0.75 if outlier_index == 0 else 1.0,
        1: 1.0,
        2: 1.0,
    }


def test_interval_with_outlier_timestamp_fills_empty_slot():
    harness = MeteringHarness(INTERVAL)
    for index in range(8):
        harness.send_reading({4: 0.0, 6: T0 + YEAR_S}.get(index, T0 + 900 * index), 0.25)
    assert harness.close_all().get_series() == [1.0, 1.0]


def test_replay_continues_after_gap_of_months():
    harness = (
        MeteringHarness(INTERVAL)
        .replay_values([0.25] * 4)
        .replay_values([0.5] * 4, start_s=T0 + 100 * DAY_S)
    )
    assert get_kwh_by_hour(harness.close_all(), T0) == {0: 1.0, 2400: 2.0}


def test_reading_without_timestamp_uses_site_time_in_replay():
    harness = MeteringHarness(REGISTER, Stream("air", "gauge")).replay_values([1.0, 2.0], HOUR_S)
    harness.send_reading(None, 21.0, stream=1)
    assert ("air", T0 + HOUR_S) in harness.close_all().buckets


@pytest.mark.parametrize("restarts", [1, 5])
def test_retained_value_without_timestamp_is_ignored(restarts):
    harness = MeteringHarness(REGISTER).send_live([160.0], 60)
    for _ in range(restarts):
        harness.simulate_downtime(10)
        harness.send_reading(None, 81.0, retained=True)
    assert harness.send_live([160.4]).close_all().get_total() == 0.4


@pytest.mark.parametrize(
    ("queued", "live"),
    [([101.0, 102.0, 103.0], []), ([100.1, 100.2], [103.0]), ([101.0, 0.0, 1.0, 1.5], [2.0])],
)
def test_register_backlog_is_interpolated_over_downtime(queued, live):
    harness = MeteringHarness(REGISTER).send_live([100.0], 0)
    harness.simulate_downtime(3 * HOUR_S)
    for kwh in queued:
        harness.send_reading(None, kwh, backlog=True)
    harness.send_live(live).close_all()
    assert harness.get_series()[:3] == pytest.approx([1.0] * 3, abs=1e-4)
    assert all(harness.get_series(field="estimated")[:3])
    assert harness.get_total() == 3.0


def test_queued_intervals_are_consecutive_and_dropped_ones_are_missing():
    harness = MeteringHarness(Stream("mains", "interval", period_s=36), batch=100).send_live(
        [0.0], 0
    )
    harness.simulate_downtime(1500 * 36)
    for _ in range(1000):
        harness.send_reading(None, 0.01, backlog=True)
    assert get_kwh_by_hour(harness.close_all()) == {-1: 0.0} | dict.fromkeys(range(10), 1.0)


def test_queued_intervals_of_new_meter_end_at_arrival_time():
    harness = MeteringHarness(INTERVAL)
    for _ in range(8):
        harness.send_reading(None, 0.25, backlog=True)
    assert get_kwh_by_hour(harness.close_all()) == {-2: 1.0, -1: 1.0}


def test_queued_power_is_missing():
    harness = MeteringHarness(Stream("mains", "power")).send_live([1.0] * 60, 60)
    harness.simulate_downtime(3 * HOUR_S)
    for _ in range(180):
        harness.send_reading(None, 1.0, backlog=True)
    assert get_kwh_by_hour(harness.send_live([1.0] * 60, 60).close_all()) == pytest.approx(
        {0: 1, 4: 1}, abs=1e-3
    )


@pytest.mark.parametrize("error_s", [0, HOUR_S, -NOW_S])
def test_redelivery_and_backlog_count_once_for_any_clock_error(error_s):
    timestamps_s = [NOW_S + error_s + 900 * n for n in range(1, 13)]
    stream = Stream("mains", "interval", period_s=900, stamp_at_end=True)
    harness = send_live(
        MeteringHarness(stream).advance_time(900), timestamps_s[:4], [0.25] * 4, 900
    )
    harness.simulate_downtime(7 * 900)
    for timestamp_s in timestamps_s[2:]:
        harness.send_reading(timestamp_s, 0.25, backlog=True)
    assert get_kwh_by_hour(harness.close_all()) == {0: 1.0, 1: 1.0, 2: 1.0}


@with_and_without_restarts
@pytest.mark.parametrize("jump_s", [-NOW_S, -YEAR_S, -HOUR_S, HOUR_S, DAY_S, 10 * YEAR_S])
@pytest.mark.parametrize("has_timestamps", [False, True])
def test_temporary_wall_clock_jump_does_not_change_buckets(has_timestamps, jump_s, restarts):
    harness = MeteringHarness(REGISTER, restarts=restarts)
    for index in range(25):
        harness.wall_s += {5: jump_s, 15: -jump_s}.get(index, 0)
        harness.send_reading(NOW_S + 900 * index if has_timestamps else None, 50 + 0.25 * index)
        harness.advance_time(900)
    assert get_kwh_by_hour(harness.close_all()) == dict.fromkeys(range(6), 1.0)


def test_initial_wall_clock_error_is_corrected_after_confirmation():
    harness = MeteringHarness(REGISTER, wall_s=NOW_S + YEAR_S).send_live(
        [50 + 0.25 * n for n in range(8)]
    )
    harness.wall_s -= YEAR_S
    harness.send_live([50 + 0.25 * n for n in range(8, 41)])
    assert get_kwh_by_hour(harness.close_all()) == dict.fromkeys(range(10), 1.0)


def test_unset_wall_clock_is_not_used_for_timestamps():
    harness = MeteringHarness(REGISTER, wall_s=30.0).send_live([1.0, 1.1])
    harness.wall_s = NOW_S
    assert get_kwh_by_hour(harness.send_live([1.2, 1.3]).close_all()) == {0: 0.1}
    assert harness.reasons == ["no_clock"] * 2


def test_timestamped_backlog_is_accepted_while_wall_clock_is_behind():
    harness = MeteringHarness(REGISTER)
    send_live(harness, [NOW_S + 900 * n for n in range(4)], [0.25 * n for n in range(4)], 900)
    harness.simulate_downtime(0)
    for index in range(4, 13):
        harness.send_reading(NOW_S + 900 * index, 0.25 * index, backlog=index < 11)
    assert get_kwh_by_hour(harness.close_all()) == {0: 1.0, 1: 1.0, 2: 1.0}


HOURLY_KWH = [0.5, 1.5, 0.25, 3.0, 0.75, 2.0, 1.0, 0.125]


def send_hourly_profile(harness, period_s, clock_error_s, delay_s=11):
    """Send live readings of HOURLY_KWH, each `delay_s` after it was taken."""
    harness.advance_time(delay_s)
    for elapsed_s in range(0, len(HOURLY_KWH) * HOUR_S + 1, period_s):
        hour, second = divmod(elapsed_s, HOUR_S)
        kwh = 700 + sum(HOURLY_KWH[:hour]) + (second and HOURLY_KWH[hour] * second / HOUR_S)
        harness.send_reading(NOW_S + elapsed_s + clock_error_s, kwh)
        harness.advance_time(period_s)
    return harness.close_all()


@with_and_without_restarts
@pytest.mark.parametrize("period_s", [60, 900, HOUR_S])
@pytest.mark.parametrize("offset_h", [-14, -5.75, -2, -1, 1, 5.5])
def test_zone_offset_is_corrected_for_any_period(offset_h, period_s, restarts):
    harness = MeteringHarness(REGISTER, restarts=restarts)
    send_hourly_profile(harness, period_s, offset_h * HOUR_S)
    assert get_kwh_by_hour(harness) == pytest.approx(dict(enumerate(HOURLY_KWH)))
    assert harness.reasons == ["wrong_clock"]


@pytest.mark.parametrize("period_s", [900, HOUR_S])
@pytest.mark.parametrize("delay_s", [900, 1800, HOUR_S + 120, 2 * HOUR_S - 300, DAY_S])
def test_late_delivery_is_not_a_zone_offset(delay_s, period_s):
    harness = send_hourly_profile(MeteringHarness(REGISTER), period_s, 0, delay_s)
    assert get_kwh_by_hour(harness) == pytest.approx(dict(enumerate(HOURLY_KWH)))
    assert harness.reasons == []


def test_hourly_mean_power_sent_at_end_of_its_hour_keeps_its_timestamp():
    harness = MeteringHarness(Stream("mains", "power")).advance_time(HOUR_S + 5)
    send_live(harness, [NOW_S + HOUR_S * hour for hour in range(8)], HOURLY_KWH, HOUR_S)
    assert get_kwh_by_hour(harness.close_all()) == dict(enumerate(HOURLY_KWH))


def test_retained_and_delayed_readings_get_zone_correction():
    harness = MeteringHarness(REGISTER).advance_time(1200)
    harness.send_reading(NOW_S - HOUR_S, 10.0, retained=True)
    harness.advance_time(2410)
    send_live(harness, [NOW_S, NOW_S + HOUR_S], [11.0, 13.0], HOUR_S)
    harness.simulate_downtime(600)
    harness.send_reading(NOW_S + 2 * HOUR_S, 16.0, retained=True)
    harness.advance_time(HOUR_S).send_reading(NOW_S + 3 * HOUR_S, 20.0)
    assert get_kwh_by_hour(harness.close_all()) == {0: 1.0, 1: 2.0, 2: 3.0, 3: 4.0}


def test_zone_offset_that_begins_during_downtime_is_corrected():
    harness = MeteringHarness(REGISTER)
    send_live(harness, [NOW_S + HOUR_S * hour for hour in range(4)], [1, 2, 3, 4], HOUR_S)
    harness.simulate_downtime(2 * HOUR_S)
    send_live(harness, [NOW_S + HOUR_S * hour for hour in range(5, 8)], [7, 9, 12], HOUR_S)
    assert harness.close_all().get_series() == [1, 1, 1, 1, 1, 1, 2, 3]


@with_and_without_restarts
@pytest.mark.parametrize("kind", ["interval", "power"])
@pytest.mark.parametrize("shift_s", [HOUR_S, 2 * HOUR_S])
def test_forward_shift_at_end_of_replay_leaves_no_extra_bucket(shift_s, kind, restarts):
    harness = MeteringHarness(Stream("mains", kind, period_s=900), restarts=restarts)
    for index in range(12):
        kw = 5.0 if index == 9 else 1.0
        timestamp_s = T0 + 900 * index + shift_s * (index == 9)
        harness.send_reading(timestamp_s, kw if kind == "power" else kw / 4)
    assert get_kwh_by_hour(harness.close_all(), T0) == {0: 1.0, 1: 1.0, 2: 2.0}


@with_and_without_restarts
def test_reordering_that_resembles_forward_shift_is_undone(restarts):
    harness = MeteringHarness(INTERVAL, restarts=restarts)
    for index in [0, 1, 2, 3, 8, 5, 6, 7, 9, 10, 11, 4]:
        harness.send_reading(T0 + 900 * index, 2.25 if index == 8 else 0.25)
    assert get_kwh_by_hour(harness.close_all(), T0) == {0: 1.0, 1: 1.0, 2: 3.0}


@pytest.mark.parametrize("period_s", [1800, HOUR_S])
@pytest.mark.parametrize("seed", range(10))
def test_reordered_slow_intervals_keep_their_timestamps(seed, period_s):
    random = Random(seed)
    indices = [index for index in range(200) if random.random() > 0.1]
    harness = MeteringHarness(Stream("mains", "interval", period_s=period_s), batch=50)
    for index in sorted(indices, key=lambda index: index + 4 * random.random()):
        harness.send_reading(T0 + index * period_s, 1 + index / 1000)
    expected = Counter()
    for index in indices:
        expected[index * period_s // HOUR_S] += 1 + index / 1000
    assert harness.close_all().get_series() == pytest.approx(list(expected.values()))
