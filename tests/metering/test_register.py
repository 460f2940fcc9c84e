from itertools import accumulate

import pytest

from loadlens.models.readings import DAY_S, HOUR_S, Stream
from tests.support.metering import MONDAY_2015_S as T0
from tests.support.metering import MeteringHarness

MAINS = Stream("mains", "register")

CASES = {
    "zero for one message": ([5000.0, 5000.2, 0, 5000.5], 0.5),
    "zero first": ([0, 5000.0, 5000.2, 5000.5], 0.5),
    "zero first, small register": ([0, 12.0, 12.2, 12.5], 0.5),
    "zero last": ([5000.0, 5000.2, 0], 0.2),
    "zero in every other message": ([50.0, 0, 50.2, 0, 50.4, 0, 50.5], 0.5),
    "zeros for hours": ([5000.0, 5000.2, *[0] * 11, 5003.2, 5003.4], 3.4),
    "zeros for an hour, small register": ([3.0, 3.1, 0, 0, 0, 0, 3.6, 3.7], 0.7),
    "dip": ([5600.0, 5200.0, 5200.0, 5600.3], 0.3),
    "dip that counts on": ([5600.0, 5600.1, 5200.2, 5200.3, 5600.4], 0.4),
    "long dip that counts on": ([100.0, 100.2, 92.4, 92.6, 92.8, 93.0, 101.2, 101.4], 1.4),
    "dip first": ([5200.0, 5600.3, 5600.5, 5600.6], 0.3),
    "zero, then a dip": ([5.0, 5.2, 0, 4.6, 5.7], 0.7),
    "reset": ([12.0, 12.4, 0.0, 0.1, 0.3], 0.7),
    "reset, already counting": ([12.0, 12.4, 0.1, 0.3], 0.7),
    "reset twice": ([12.0, 12.4, 0.0, 0.1, 0.3, 0.0, 0.1, 0.3], 1.0),
    "reset, then a spike": ([12.0, 12.4, 0.0, 0.1, 91000.0, 0.3, 0.4], 0.8),
    "roll back": ([80.0, 82.5, 80.1, 80.4, 80.9], 3.3),
    "roll back and climb past": ([80.0, 82.5, 80.1, 81.5, 82.9, 83.0], 5.4),
    "roll back twice": ([80.0, 82.5, 80.1, 80.4, 80.9, 83.4, 81.0, 81.3, 81.8], 6.6),
    "roll back, then a zero": ([80.0, 82.5, 80.1, 0, 80.4, 80.9], 3.3),
    "overflow, undeclared": ([2147482.0, 2147483.0, -2147483.296, -2147482.296], 2.0),
    "lasting jump": ([0.4, 0.5, 3137.4, 3137.5], 0.2),
    "lasting jump at once": ([0.5, 3137.4, 3137.5], 0.1),
    "two jumps running": ([0.4, 0.5, 3137.4, 6274.3, 6274.4, 6274.5], 0.3),
    "jump, then a spike": ([0.4, 0.5, 3137.4, 91000.0, 3137.6], 0.3),
    "spike": ([700.0, 700.1, 91000.0, 700.3], 0.3),
    "small spike": ([700.0, 700.1, 710.0, 700.3], 0.3),
    "spike first": ([91000.0, 700.0, 700.1, 700.3], 0.3),
    "spike last": ([700.0, 700.1, 91000.0], 0.1),
    "long spike": ([700.0, 700.1, *[91000.0] * 5, 700.7, 700.8], 0.8),
    "zero, then a spike": ([700.0, 700.1, 0, 91000.0, 700.4], 0.4),
    "swap without a serial": ([9120.0, 9121.5, 3.0, 3.8], 2.3),
    "scale change, undeclared": ([50.0, 50.1, 502.0, 503.0], 1.1),
    "90 kW site": ([1000.0, 1022.5, 1045.0], 45.0),
    "90 kW site, two readings": ([1000.0, 1022.5], 22.5),
    "90 kW site from zero": ([0.0, 22.5, 45.0], 45.0),
    "90 kW site with a zero": ([1000.0, 1022.5, 0, 1067.5, 1090.0], 90.0),
    "90 kW site with a spike": ([1000.0, 91000.0, 1045.0, 1067.5], 67.5),
    "20 MW site": ([1e6, 1.005e6, 1.009e6, 1.015e6], 15000.0),
    "machine that runs rarely": (
        [10.0, 10.1, 10.2, 90.2, 90.3, 90.4, 90.5, 90.6, 160.6, 160.7, 160.8],
        150.8,
    ),
    "plant starts up": ([10.0, 10.5, 11.0, 100.0, 220.0, 330.0], 320.0),
    "first night of a car charger": ([10.0, 10.02, 10.04, 15.54, 21.04, 21.06], 11.06),
    "car charger after a roll back": ([9.0, 9.1, 8.0, 8.1, 8.2, 10.2, 12.2, 14.2], 6.3),
    "wavering last digit": ([9.0, 9.001, 9.0, 9.0, 9.0, 9.001, 9.0, 9.0, 9.0, 9.1], 0.1),
    "stuck, then catching up": ([10.0, 12.0, *[12.0] * 11, 36.0, 38.0, 40.0], 30.0),
}


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("start_s", [0, 1800, 3000])
@pytest.mark.parametrize("case", CASES)
def test_each_fault_gives_the_true_usage(case, start_s, restarts):
    readings, kwh = CASES[case]
    harness = (
        MeteringHarness(MAINS, restarts=restarts)
        .replay_values(readings, start_s=T0 + start_s)
        .close_all()
    )
    assert harness.get_total() == kwh
    assert min(harness.get_series()) >= 0


@pytest.mark.parametrize("gap_s", [0, 900])
@pytest.mark.parametrize("case", ["zero for one message", "reset", "roll back", "90 kW site"])
def test_faults_need_no_timestamps(case, gap_s):
    readings, kwh = CASES[case]
    assert MeteringHarness(MAINS).send_live(readings, gap_s).close_all().get_total() == kwh


@pytest.mark.parametrize(
    ("modulus_kwh", "readings", "kwh"),
    [
        (838.8608, [838.7, 838.8508, 0.04], 0.2008),
        (838.8608, [838.7, 838.8, 0, 838.85], 0.15),
        (838.8608, [838.7, 838.8, 0, 0.1, 0.2], 0.3608),
        (838.8608, [600.0, 600.4, 0.1, 0.2, 0.3], 0.7),
        (4294967.296, [2147483.0, -2147483.296], 1.0),
        (4294967.296, [2147400.0, 2147450.0, -2147467.296, -2147417.296], 150.0),
    ],
)
def test_a_declared_modulus_gives_the_step_across_the_wrap(modulus_kwh, readings, kwh):
    stream = Stream("mains", "register", modulus_kwh=modulus_kwh)
    assert MeteringHarness(stream).replay_values(readings).close_all().get_total() == kwh


@pytest.mark.parametrize("new_kwh", [0.1, 3.0, 9121.7, 20000.0])
def test_a_new_serial_starts_a_new_count(new_kwh):
    harness = MeteringHarness(MAINS, restarts=True)
    readings = [(9120.0, "A"), (9121.5, "A"), (new_kwh, "B"), (new_kwh + 0.8, "B")]
    for number, (kwh, serial) in enumerate(readings):
        harness.send_reading(T0 + 900 * number, kwh, serial=serial)
    assert harness.close_all().get_total() == 2.3


def test_the_step_of_a_jump_is_missing_and_reported():
    harness = (
        MeteringHarness(MAINS)
        .replay_values([0.4, 0.5, 3137.4, 3137.5, 3137.6, 3137.7, 3137.8], 600)
        .close_all()
    )
    assert harness.get_series(field="coverage") == [0.8333]
    assert harness.reasons == ["jump"]


def test_a_change_of_scale_is_reported_with_its_remedy():
    harness = MeteringHarness(MAINS).replay_values([50.0, 50.1, 502.0, 503.0]).close_all()
    (rejection,) = harness.rejections
    assert rejection.reason == "scale_change"
    assert "scale = 0.1" in rejection.message


def test_setting_the_scale_while_readings_are_pending_loses_no_energy():
    assert (
        MeteringHarness(MAINS)
        .replay_values([50.0, 50.1, 502.0, 503.0, 50.4])
        .close_all()
        .get_total()
        == 0.4
    )


@pytest.mark.parametrize(
    "readings", [[11.0, 0.0, 11.0, 0.1], [3.0, 0.0, 0.0, 0.05, 3.0, 0.1, 0.1, 0.1]]
)
def test_yesterdays_total_is_not_counted_again(readings):
    harness = MeteringHarness(MAINS)
    harness.send_reading(T0 - 300, readings[0])
    harness.replay_values(readings[1:], 300, T0 + 300).close_all()
    assert harness.get_series() == [0.0, 0.1]


def test_a_gap_is_interpolated_and_flagged():
    harness = MeteringHarness(MAINS).replay_values([99.0, 100.0], HOUR_S)
    harness.advance_time(3 * HOUR_S).send_reading(T0 + 4 * HOUR_S, 103.0)
    assert harness.close_all().get_series() == [1.0] * 4
    assert harness.get_series(field="estimated") == [False, True, True, True]


def test_a_gap_within_an_hour_is_exact():
    harness = MeteringHarness(MAINS).replay_values([0.1 * minute for minute in range(6)], 60)
    harness.send_reading(T0 + HOUR_S, 6.0)
    assert harness.close_all().get_series(field="estimated") == [False]


def test_a_gap_of_years_is_not_interpolated():
    harness = (
        MeteringHarness(MAINS)
        .replay_values([1.0, 2.0])
        .replay_values([9000.0, 9001.0], start_s=T0 + 900 * DAY_S)
    )
    assert harness.close_all().get_series() == [1.0, 1.0]


def test_a_coarse_register_read_often_loses_nothing():
    readings = [1000.0 + number // 40 * 2 for number in range(401)]
    assert MeteringHarness(MAINS).replay_values(readings, 30).close_all().get_total() == 20.0


@pytest.mark.parametrize(("first_kwh", "kwh"), [(1000.0, 160.0), (0.0, 120.0)])
def test_a_very_coarse_register_is_accepted_at_its_second_step(first_kwh, kwh):
    readings = [first_kwh + number // 3 * 40 for number in range(13)]
    assert MeteringHarness(MAINS).replay_values(readings).close_all().get_total() == kwh


def test_a_small_spike_on_a_fast_meter_is_dropped():
    readings = [100 + 0.002 * number for number in range(51)]
    readings[30] += 3
    assert MeteringHarness(MAINS).replay_values(readings, 10).close_all().get_total() == 0.1


def test_a_declared_limit_replaces_the_learned_one():
    readings = [10.0, 10.1, 60.1, 60.2, 60.3]
    assert MeteringHarness(MAINS).replay_values(readings).close_all().get_total() == 0.3
    generous = Stream("mains", "register", max_kw=250)
    assert MeteringHarness(generous).replay_values(readings).close_all().get_total() == 50.3


def test_a_signed_register_counts_backwards():
    battery = Stream("battery", "register", signed=True)
    harness = (
        MeteringHarness(battery)
        .replay_values([500.0, 502.0, 0.0, 501.0, 498.0], HOUR_S)
        .close_all()
    )
    assert harness.get_series("battery") == [2.0, -0.5, -0.5, -3.0]


@pytest.mark.parametrize("is_bursty", [False, True])
@pytest.mark.parametrize("other_kwh", [4.0, 640.0, 2500.0, 5000.0])
def test_another_devices_total_after_a_gap_is_not_usage(other_kwh, is_bursty):
    steps_kwh = [2.0 * (index % 16 == 5) if is_bursty else 0.125 for index in range(192)]
    harness = MeteringHarness(MAINS).replay_values(accumulate(steps_kwh, initial=1500.0))
    harness.replay_values([other_kwh + 0.125 * index for index in range(9)], 900, T0 + 9 * DAY_S)
    assert 24 + 1 <= harness.close_all().get_total() <= 24 + 1 + 84  # the gap's true usage
    assert (harness.reasons == ["meter_swap"]) == (other_kwh > 4)


@pytest.mark.parametrize(
    ("gap_days", "gap_kw", "later_kw"), [(0.4, 9, 0.2), (40, 0.5, 0), (90, 3, 2)]
)
def test_real_usage_during_a_long_gap_is_counted(gap_days, gap_kw, later_kw):
    harness = MeteringHarness(MAINS).replay_values([100 + 0.05 * index for index in range(193)])
    gap_kwh = gap_days * 24 * gap_kw
    values = [109.6 + gap_kwh + later_kw * index / 4 for index in range(5)]
    harness.replay_values(values, 900, T0 + (2 + gap_days) * DAY_S)
    assert harness.close_all().get_total() == pytest.approx(9.6 + gap_kwh + later_kw)
