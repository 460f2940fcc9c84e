from datetime import datetime
from math import inf
from random import Random
from zoneinfo import ZoneInfo

import pytest

from loadlens.errors import InputError
from loadlens.metering.aggregation import BucketTiming
from loadlens.metering.minute_codec import encode_profile
from loadlens.metering.site import SiteMeters
from loadlens.models.readings import DAY_S, HOUR_S, QUARTER_S, Bucket, Stream
from tests.support.metering import MONDAY_2015_S as T0
from tests.support.metering import MeteringHarness

MAINS, SOLAR = Stream("mains", "register"), Stream("solar", "register")
INTERVAL = Stream("mains", "interval", period_s=900)


def build_register_values(count, first_kwh=10.0):
    return [first_kwh + 0.25 * index for index in range(count)]


def test_site_without_readings_has_no_time():
    meters = MeteringHarness(MAINS).advance_time(HOUR_S).meters
    assert (meters.get_time_s(0), meters.closed_until_s) == (None, None)
    assert meters.get_due_uptime_s() == inf


def test_bucket_closes_after_grace_period():
    harness = MeteringHarness(MAINS).replay_values(build_register_values(5)).advance_time(299)
    assert harness.emitted == []
    minutes = encode_profile([1.0] * 4, QUARTER_S)
    assert harness.advance_time(2).emitted == [Bucket("mains", T0, 1.0, 1.0, False, 1.0, minutes)]


def test_site_time_advances_without_readings():
    harness = (
        MeteringHarness(MAINS).replay_values(build_register_values(5)).advance_time(10 * HOUR_S)
    )
    assert harness.meters.closed_until_s == T0 + 10 * HOUR_S
    assert harness.meters.get_time_s(harness.uptime_s) == T0 + 11 * HOUR_S


@pytest.mark.parametrize("gap_s", [10, 900, HOUR_S])
@pytest.mark.parametrize("kind", ["register", "interval", "power", "gauge"])
@pytest.mark.parametrize("bucket_s", [QUARTER_S, HOUR_S])
def test_unaligned_live_readings_cause_no_amendment(bucket_s, kind, gap_s):
    harness = MeteringHarness(
        Stream("mains", kind, period_s=gap_s), timing=BucketTiming(bucket_s)
    ).advance_time(487)
    count = max(8, 2 * HOUR_S // gap_s)
    harness.send_live(
        [index * gap_s / HOUR_S if kind == "register" else 0.01 for index in range(count)], gap_s
    )
    assert len(harness.emitted) == len(harness.buckets) > 0


def test_pending_reading_delays_close_by_at_most_six_hours():
    harness = (
        MeteringHarness(MAINS)
        .replay_values([*build_register_values(4), 0.0])
        .advance_time(6 * HOUR_S)
    )
    assert harness.emitted == []
    assert harness.advance_time(301).get_series() == [0.75]


def test_pending_reading_does_not_delay_other_channels():
    harness = (
        MeteringHarness(MAINS, SOLAR)
        .replay_values([*build_register_values(4), 0.0], stream=1)
        .replay_values(build_register_values(6))
    )
    assert [bucket.channel for bucket in harness.emitted] == ["mains"]
    assert harness.meters.closed_until_s == T0


def test_late_reading_amends_only_changed_buckets():
    harness = (
        MeteringHarness(INTERVAL)
        .replay_values([0.25] * 41)
        .replay_values([0.25] * 400, start_s=T0 + 42 * 900)
    )
    harness.emitted.clear()
    harness.send_reading(T0 + 41 * 900, 0.5)
    minutes = encode_profile([1.0, 2.0, 1.0, 1.0], QUARTER_S)
    assert harness.emitted == [Bucket("mains", T0 + 10 * HOUR_S, 1.25, 1.0, False, 2.0, minutes)]


def test_new_value_for_same_timestamp_replaces_old_value():
    harness = MeteringHarness(INTERVAL).replay_values([0.25] * 8).replay_values([0.75])
    assert harness.close_all().get_series() == [1.5, 1.0]


@pytest.mark.parametrize(("days", "kwh"), [(34, 1.0), (36, 0.75)])
def test_amendment_window_is_35_days(days, kwh):
    harness = (
        MeteringHarness(INTERVAL, batch=500)
        .replay_values([0.25] * (96 * days), start_s=T0 + 900)
        .advance_time(0)
    )
    harness.send_reading(T0, 0.25)
    assert harness.advance_time(0).get_series()[0] == kwh
    assert harness.reasons == ["too_old"] * (days > 35)


def test_replay_is_idempotent():
    readings = build_register_values(96 * 40)
    harness = MeteringHarness(MAINS, batch=300).replay_values(readings).close_all()
    harness.emitted.clear()
    assert harness.replay_values(readings).close_all().emitted == []


def test_channels_can_be_replayed_sequentially():
    readings = build_register_values(96 * 50 + 1)
    harness = (
        MeteringHarness(MAINS, SOLAR, batch=200)
        .replay_values(readings)
        .replay_values(readings, stream=1)
        .close_all()
    )
    assert harness.get_series("solar") == harness.get_series() == [1.0] * 1200


def build_noisy_site(random):
    """Streams of every kind, and readings with glitches and gaps."""
    streams = [
        Stream("mains", "register"),
        Stream("mains", "power"),
        *(Stream("heat", "power", part, negative_channel="export") for part in "ab"),
        Stream("pump", "interval", period_s=900),
        Stream("air", "gauge"),
        Stream("fan", "state"),
        Stream("plug", "register"),
    ]
    readings = []
    for index, stream in enumerate(streams):
        gap_s = 3600 if index == 0 else 900 if index == 4 else random.choice([310, 850])
        total, time_s = 500.0, T0 + random.randrange(900)
        while (time_s := time_s + gap_s * random.choice([1] * 30 + [2, 9])) < T0 + DAY_S:
            total = 0.0 if random.random() < 0.03 else total + random.choice([0, random.random()])
            value = total if stream.kind == "register" else random.uniform(-1, 3)
            if random.random() < 0.05:
                value = random.choice([0.0, 91000.0, 40.0])
            readings.append((time_s, random.choice("xy") if index == 6 else value, index))
    return streams, sorted(readings, key=lambda reading: reading[0])


@pytest.mark.parametrize("seed", range(8))
def test_buckets_are_independent_of_order_duplicates_batches_and_restarts(seed):
    random = Random(seed)
    streams, readings = build_noisy_site(random)
    timing = BucketTiming(random.choice([QUARTER_S, HOUR_S]))
    single_batch = MeteringHarness(*streams, timing=timing, batch=10**6)
    for reading in readings:
        single_batch.send_reading(*reading)

    delay_s = random.choice([0, 2000, DAY_S])
    shuffled = readings + random.sample(readings, 50)
    shuffled.sort(key=lambda reading: reading[0] + delay_s * random.random() ** 4)
    harness = MeteringHarness(
        *streams, timing=timing, batch=random.choice([3, 40]), restarts=seed % 2
    )
    for reading in shuffled:
        harness.send_reading(*reading)
        if random.random() < 0.003:
            harness.advance_time(3 * HOUR_S)

    assert harness.close_all().close_all().buckets == single_batch.close_all().close_all().buckets


@pytest.mark.parametrize(("day", "hours"), [((2026, 10, 25), 25), ((2026, 3, 29), 23)])
def test_dst_transition_days_have_23_or_25_buckets(day, hours):
    midnight = datetime(*day, tzinfo=ZoneInfo("Europe/Amsterdam"))
    end_s = midnight.replace(day=day[2] + 1).timestamp()
    count = int(end_s - midnight.timestamp()) // 900 + 1
    harness = MeteringHarness(MAINS).replay_values(
        build_register_values(count), start_s=midnight.timestamp()
    )
    assert harness.close_all().get_series() == [1.0] * hours


def test_buckets_align_with_half_hour_zone_offset():
    harness = (
        MeteringHarness(MAINS, timing=BucketTiming(HOUR_S, 1800))
        .replay_values(build_register_values(7))
        .close_all()
    )
    assert harness.get_series(field="start_s") == [T0 - 1800, T0 + 1800]
    assert harness.get_series() == [0.5, 1.0]


def test_state_survives_config_change():
    harness = MeteringHarness(MAINS).replay_values(build_register_values(3))
    harness.restart_meters(SOLAR, MAINS)
    harness.replay_values([5.0, 5.4], start_s=T0 + 1800).replay_values(
        build_register_values(2, 10.75), 900, T0 + 2700, stream=1
    )
    assert (harness.close_all().get_total(), harness.get_total("solar")) == (1.0, 0.4)


def build_constant_values(kind, count):
    """Return `count` quarter-hourly values of a load of 1 kW."""
    constant = {"power": 1.0, "interval": 0.25}
    return build_register_values(count) if kind == "register" else [constant[kind]] * count


def build_stream(channel, kind, phase=""):
    return Stream(channel, kind, phase, period_s=900, stamp_at_end=True)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("kind", ["register", "interval", "power"])
def test_renamed_channel_keeps_its_open_bucket(kind, restarts):
    values = build_constant_values(kind, 13)
    harness = MeteringHarness(build_stream("plug", kind), restarts=restarts)
    harness.replay_values(values[:7]).restart_meters(build_stream("kettle", kind))
    harness.replay_values(values[7:], start_s=T0 + 7 * 900).close_all()
    assert harness.buckets["plug", T0 + HOUR_S][2:4] == (0.5, 0.5)
    assert harness.buckets["kettle", T0 + 2 * HOUR_S][2:4] == (1.0, 1.0)
    assert ("plug", T0 + 2 * HOUR_S) not in harness.buckets
    assert list(harness.meters.get_meter_status()) == ["kettle"]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (("register",), ("power",)),
        (("power",), ("register",)),
        (("interval",), ("register",)),
        (("power", "old/topic"), ("power", "new/topic")),
    ],
)
def test_replaced_stream_contributes_to_open_bucket(old, new, restarts):
    harness = MeteringHarness(build_stream("mains", *old), restarts=restarts)
    harness.replay_values(build_constant_values(old[0], 7))
    harness.restart_meters(build_stream("mains", *new))
    harness.replay_values(build_constant_values(new[0], 6), start_s=T0 + 7 * 900).close_all()
    assert harness.buckets["mains", T0 + HOUR_S][2:4] == (0.75, 0.75)
    assert harness.buckets["mains", T0 + 2 * HOUR_S][2:4] == (1.0, 1.0)


def test_removed_power_stream_does_not_add_to_its_register():
    harness = MeteringHarness(MAINS, Stream("mains", "power"))
    for index, kwh in enumerate(build_register_values(7)):
        harness.send_reading(T0 + 900 * index, kwh)
        harness.send_reading(T0 + 900 * index, 1.0, stream=1)
    harness.restart_meters(MAINS)
    harness.replay_values(build_register_values(9)[7:], start_s=T0 + 7 * 900)
    assert harness.close_all().get_series() == [1.0, 1.0]


def test_returning_register_does_not_overwrite_hours_measured_by_power():
    harness = MeteringHarness(MAINS).replay_values(build_register_values(5))
    harness.restart_meters(Stream("mains", "power"))
    harness.replay_values([2.0] * 4 + [4.0] * 37, start_s=T0 + HOUR_S).restart_meters(MAINS)
    harness.replay_values(build_register_values(9, 49.25), start_s=T0 + 11 * HOUR_S + 900)
    assert harness.close_all().get_series()[:11] == [1.0, 2.0, *[4.0] * 9]


def test_serialized_state_size_is_bounded():
    harness = MeteringHarness(MAINS, batch=50).replay_values(build_register_values(3200))
    assert len(harness.meters.serialize_state()) < 1200


def test_state_from_newer_version_is_rejected():
    harness = MeteringHarness(MAINS)
    with pytest.raises(InputError, match="newer"):
        SiteMeters(
            [MAINS], harness.timing, harness.storage, b"\x02" + harness.meters.serialize_state()[1:]
        )


def test_meter_status_has_last_reading_of_each_channel():
    statuses = (
        MeteringHarness(MAINS, SOLAR)
        .replay_values(build_register_values(3))
        .meters.get_meter_status()
    )
    mains = statuses["mains"]
    assert (mains.last_reading_s, mains.register_kwh, mains.period_s) == (T0 + 1800, 10.5, 900)
    assert statuses["solar"].last_reading_s is None


@pytest.mark.parametrize("seed", range(20))
def test_random_input_causes_no_exception_or_negative_bucket(seed):
    random = Random(seed)
    streams, _ = build_noisy_site(random)
    harness, time_s = MeteringHarness(*streams, batch=random.choice([1, 9]), restarts=seed % 2), T0
    for _ in range(300):
        index = random.randrange(len(streams))
        time_s += random.choice([0, 1e-4, 10, 900, 900, -HOUR_S, HOUR_S])
        timestamp_s = random.choice(
            [time_s] * 9 + [None, None, 0.0, harness.wall_s, time_s + 40 * DAY_S, 4e9]
        )
        value = random.choice([0.0, 5e-324, -1e300, 1e300, None, *(random.uniform(-9, 99),) * 9])
        if value is not None and streams[index].kind == "state":
            value = str(value)
        arrival_flags = {"backlog": random.random() < 0.2, "retained": random.random() < 0.05}
        harness.send_reading(
            timestamp_s, value, index, random.choice([None, None, "A", "B"]), **arrival_flags
        )
        harness.wall_s += random.choice([0] * 40 + [DAY_S, -DAY_S, 100])
        if random.random() < 0.1:
            harness.advance_time(random.choice([1, 900, 7 * HOUR_S]))
    energy = [
        bucket for bucket in harness.close_all().emitted if bucket.channel not in ("air", "fan")
    ]
    assert energy
    assert all(0 <= bucket.value < inf and 0 <= bucket.coverage <= 1 for bucket in energy)


def test_scale_glitch_of_small_register_is_not_counted():
    values = [0.25, 0.5, 0.55, 5.75, 6.0, 0.65, 0.7, 0.75]
    assert MeteringHarness(MAINS).replay_values(values).close_all().get_total() == 0.5
