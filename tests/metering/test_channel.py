import pytest

from loadlens.metering.aggregation import BucketTiming
from loadlens.models.readings import HOUR_S, QUARTER_S, Stream
from tests.support.metering import MONDAY_2015_S as T0
from tests.support.metering import MeteringHarness

PHASES_KW = {"a": -1.5, "b": 0.6, "c": 0.4}
REGISTER, POWER = Stream("mains", "register"), Stream("mains", "power")


def build_phase_streams(net=True):
    return [
        Stream("mains", "power", part, negative_channel="export", net_phases=net) for part in "abc"
    ]


@pytest.mark.parametrize(("net", "flows_kwh"), [(True, (0.0, 0.5)), (False, (1.0, 1.5))])
def test_phases_of_power_are_netted_or_not(net, flows_kwh):
    harness = MeteringHarness(*build_phase_streams(net))
    for index, kw in enumerate(PHASES_KW.values()):
        harness.replay_values([kw] * 60, 60, stream=index)
    assert (harness.close_all().get_total(), harness.get_total("export")) == flows_kwh
    assert harness.get_series(field="coverage") == [1.0]


def test_phases_are_netted_instantaneously():
    harness = (
        MeteringHarness(*build_phase_streams()[:2])
        .replay_values([1.0] * 60, 60)
        .replay_values([0.0, -3.0] * 30, 60, stream=1)
    )
    assert (harness.close_all().get_total(), harness.get_total("export")) == (0.5, 1.0)


@pytest.mark.parametrize(("net", "flows_kwh"), [(True, (0.0, 0.5)), (False, (1.0, 1.5))])
def test_registers_by_phase_are_netted_against_their_export_or_not(net, flows_kwh):
    negative = "export" if net else None
    streams = [Stream("mains", "register", part, negative_channel=negative) for part in "abc"]
    harness = MeteringHarness(*streams, *(Stream("export", "register", part) for part in "abc"))
    for index, kw in enumerate([*PHASES_KW.values(), *(-kw for kw in PHASES_KW.values())]):
        harness.replay_values([7 + max(kw, 0) * n / 4 for n in range(5)], stream=index)
    assert (harness.close_all().get_total(), harness.get_total("export")) == flows_kwh


def test_a_missing_phase_lowers_the_coverage():
    harness = (
        MeteringHarness(*build_phase_streams())
        .replay_values([1.0] * 4)
        .replay_values([1.0] * 4, stream=1)
        .close_all()
    )
    assert (harness.get_series(), harness.get_series(field="coverage")) == ([2.0], [0.6667])


def test_an_export_meter_replaces_the_negative_side_of_the_mains():
    harness = MeteringHarness(build_phase_streams()[0], Stream("export", "register"))
    harness.replay_values([-1.0] * 4).replay_values([3.0, 4.1], HOUR_S, stream=1)
    assert (harness.close_all().get_series(), harness.get_series("export")) == ([0.0], [1.1])


@pytest.mark.parametrize("power_first", [False, True])
def test_power_gives_the_profile_of_an_hourly_register(power_first):
    harness = MeteringHarness(REGISTER, POWER, timing=BucketTiming(QUARTER_S))
    series = [([10.0, 12.0], HOUR_S, T0, 0), ([1.0] * 45 + [7.0] * 15, 60, T0, 1)]
    for arguments in reversed(series) if power_first else series:
        harness.replay_values(*arguments).advance_time(HOUR_S)
    assert harness.close_all().get_series() == [0.2, 0.2, 0.2, 1.4]
    assert not any(harness.get_series(field="estimated"))


@pytest.mark.parametrize("power_kw", [[7.0] * 15, [0.0] * 59 + [0.01]])
def test_too_little_power_leaves_the_register_even(power_kw):
    harness = MeteringHarness(REGISTER, POWER, timing=BucketTiming(QUARTER_S))
    harness.replay_values([10.0, 12.0], HOUR_S).replay_values(power_kw, 60, stream=1)
    assert harness.close_all().get_series() == [0.5] * 4


def test_power_is_used_before_the_first_register_reading():
    harness = MeteringHarness(REGISTER, POWER).replay_values([2.0] * 18, 600, stream=1)
    assert harness.get_series() == [2.0, 2.0]
    harness.replay_values([10.0, 10.7, 11.4], start_s=T0 + 2.5 * HOUR_S)
    assert harness.close_all().get_series() == [2.0, 2.0, 2.4]
