import numpy as np
import pytest

from loadlens.metering.aggregation import BucketTiming
from loadlens.metering.cleaner import CleanerOutput
from loadlens.metering.journal import CLEANERS
from loadlens.models.readings import DAY_S, HOUR_S, QUARTER_S, WEEK_S, Stream
from tests.support.loads import meter_both_ways, meter_live
from tests.support.metering import MONDAY_2015_S as T0
from tests.support.metering import MeteringHarness

SOLAR = Stream("solar", "power")
BATTERY = Stream("battery", "power", signed=True)


def generate_solar_week(period_s):
    """Return the times and kW of a week's readings, which are zero from 19:00 to 06:00."""
    time_s = np.arange(0.0, WEEK_S, period_s)
    return time_s, 4 * np.sin(np.pi * ((time_s % DAY_S / HOUR_S - 6) / 13).clip(0, 1)).round(6)


@pytest.mark.parametrize("period_s", [300, 900, HOUR_S])
@pytest.mark.parametrize("shape", ["sine", "constant", "offline at dusk"])
def test_nights_of_an_inverter_are_measured_zeros(shape, period_s):
    time_s, kw = generate_solar_week(period_s)
    kw = np.sign(kw) if shape == "constant" else kw
    values, is_sent = kw.copy(), kw > 0
    if shape == "offline at dusk":
        is_dusk = np.roll(is_sent, 1) & ~is_sent
        values[is_dusk], is_sent = np.nan, is_sent | is_dusk
    kwh, coverage, harness = meter_both_ways(SOLAR, time_s[is_sent], values[is_sent], WEEK_S)
    assert kwh == pytest.approx(kw.reshape(168, -1).mean(axis=1))
    assert coverage[7:].min() == 1
    assert not any(harness.get_series("solar", "estimated"))


def test_nights_are_recognised_on_a_channel_of_any_name():
    time_s, kw = generate_solar_week(300)
    _, coverage, _ = meter_both_ways(Stream("roof", "power"), time_s[kw > 0], kw[kw > 0], WEEK_S)
    assert coverage[7:].min() == 1


@pytest.mark.parametrize(("from_h", "until_h"), [(58, 63), (55, 66), (60, 78), (54, 84)])
def test_daytime_outage_of_an_inverter_is_missing(from_h, until_h):
    time_s, kw = generate_solar_week(300)
    is_sent = (kw > 0) & ((time_s < from_h * HOUR_S) | (time_s >= until_h * HOUR_S))
    _, coverage, _ = meter_both_ways(SOLAR, time_s[is_sent], kw[is_sent], WEEK_S)
    assert coverage[from_h + 1 : until_h].max() == 0
    assert coverage[until_h + 1 :].min() == 1


def test_night_of_a_solar_register_is_a_measured_zero():
    time_s, kw = generate_solar_week(300)
    harness = meter_live(Stream("solar", "register"), time_s[kw > 0], kw.cumsum()[kw > 0] / 12)
    assert harness.get_total("solar") == pytest.approx(kw.sum() / 12, abs=0.01)
    assert harness.buckets["solar", T0 + DAY_S][2:5] == (0, 1, False)
    assert not any(harness.get_series("solar", "estimated"))


@pytest.mark.parametrize("idle_day_count", [0, 3])
def test_idle_battery_holds_its_single_zero(idle_day_count):
    time_s = np.arange(9.0 * HOUR_S, WEEK_S, 300)
    hour = time_s % DAY_S / HOUR_S
    kw = np.select([hour < 9, hour < 16, hour < 22], [0, 2.0, -1.5], 0.0)
    kw[(time_s > DAY_S) & (time_s < (1 + idle_day_count) * DAY_S)] = 0
    is_sent = (kw != 0) | (np.roll(kw, 1) != 0)
    kwh, coverage, _ = meter_both_ways(BATTERY, time_s[is_sent], kw[is_sent], WEEK_S)
    assert kwh[9:] == pytest.approx(kw.reshape(-1, 12).mean(axis=1))
    assert coverage[9:].min() == 1


@pytest.mark.parametrize(
    ("stream", "values"),
    [
        (BATTERY, [1.0] * 20 + [0.0] * 28),
        (Stream("mains", "power"), [1.0] * 47 + [0.0]),
        (Stream("mains", "power"), [0.1] * 20 + [8.0] * 27 + [0.1]),
        (Stream("air", "gauge"), np.linspace(18, 22, 48)),
        (Stream("set_point", "gauge"), [21.0] * 47 + [16.0]),
        (Stream("fan", "state"), ["on"] * 47 + ["off"]),
    ],
)
def test_nightly_outage_of_a_periodic_meter_is_missing(stream, values):
    time_s = np.concatenate([day * DAY_S + 900.0 * np.arange(48) for day in range(4)])
    harness = meter_live(stream, time_s, list(values) * 4)
    assert harness.get_series(stream.channel, "coverage") == [1.0] * 48


@pytest.mark.parametrize("off_hour", [17, 19])
@pytest.mark.parametrize(("kind", "levels"), [("state", ["on", "off"]), ("gauge", [21.0, 16.0])])
def test_change_of_value_point_is_held_over_nights_and_weekends(kind, levels, off_hour):
    stream, timing = Stream("point", kind), BucketTiming(QUARTER_S)
    weekdays = [day for day in range(14) if day % 7 < 5]
    time_s = [day * DAY_S + hour * HOUR_S for day in weekdays for hour in (7, off_hour)]
    harness = meter_live(stream, time_s, levels * len(weekdays), timing=timing, restarts=True)
    harness.advance_time(WEEK_S)
    expected = [
        levels[not (quarter // 96 in weekdays and 7 <= quarter % 96 / 4 < off_hour)]
        for quarter in range(28, 19 * 96)
    ]
    assert harness.get_series("point")[: len(expected)] == expected
    assert set(harness.get_series("point", "coverage")) == {1.0}
    assert len(harness.emitted) == len(harness.buckets)


def test_offline_message_ends_the_hold_of_a_set_point():
    harness = meter_live(Stream("point", "gauge"), [0, 3 * DAY_S], [21.0, np.nan])
    assert harness.get_series("point") == [21.0] * 72


def test_failed_meter_that_reports_on_change_adds_no_energy():
    time_s = HOUR_S * np.array([0, 7, 12, 31, 37, 55])
    harness = meter_live(Stream("pump", "power"), time_s, [0.1, 9.0] * 3).advance_time(WEEK_S)
    assert harness.get_series("pump")[54:] == [0.1, 9.0]


@pytest.mark.parametrize(
    ("stream", "values", "expected"),
    [
        (Stream("fan", "state"), ["on"], True),
        (Stream("fan", "state"), ["on"] * 9, False),
        (Stream("air", "gauge"), [20.0, 20.2, 20.3, 20.1], False),
        (BATTERY, [2.0] * 9 + [0.0], True),
        (BATTERY, [2.0] * 9, False),
    ],
)
def test_cleaner_tells_whether_silence_is_expected(stream, values, expected):
    cleaner, output = CLEANERS[stream.kind](), CleanerOutput(stream)
    for index, value in enumerate(values):
        cleaner.add_reading((T0 + 900 * index, value, None), output)
    assert cleaner.reports_on_change(stream) is expected


@pytest.mark.parametrize("resolution_kwh", [0.001, 0.1])
def test_nights_are_measured_if_an_inverter_sends_register_and_power(resolution_kwh):
    time_s, kw = generate_solar_week(300)
    kwh = 900 + (kw.cumsum() - kw) / 12 // resolution_kwh * resolution_kwh
    harness = MeteringHarness(Stream("solar", "register"), SOLAR, batch=2)
    for reading_s, *values in np.column_stack([T0 + time_s, kwh, kw])[kw > 0].tolist():
        for stream_index, value in enumerate(values):
            harness.send_reading(reading_s, value, stream_index)
    harness.close_all()
    buckets = [harness.buckets["solar", T0 + hour * HOUR_S] for hour in range(7, 162)]
    assert {(bucket.coverage, bucket.estimated) for bucket in buckets} == {(1.0, False)}
    assert harness.get_total("solar") == pytest.approx(kw.sum() / 12, abs=0.2)
