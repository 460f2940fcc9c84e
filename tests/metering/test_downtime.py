"""Conservation of energy across restarts, downtime and faults of the gateway's clock."""

from collections import defaultdict
from random import Random

import pytest

from loadlens.models.readings import DAY_S, HOUR_S, Stream
from tests.support.metering import NOW_S, MeteringHarness

MOSQUITTO_QUEUE_SIZE = 1000
BOOT_CLOCKS = ["correct", "saved", "saved_hourly", "unset"]


class SimulatedGateway:
    """One live meter and a gateway that can be switched off. `get_kw(hour)` is the true load."""

    def __init__(self, kind, period_s, *, has_timestamps, get_kw=lambda hour: 0.5):
        stream = Stream("mains", kind, period_s=period_s, stamp_at_end=True)
        self.harness = MeteringHarness(stream)
        self.kind, self.period_s, self.has_timestamps = kind, period_s, has_timestamps
        self.get_kw, self.time_s, self.register_kwh = get_kw, NOW_S, 4321.0
        self.true_kwh = defaultdict(float)  # by hour start

    def take_reading(self):
        """Advance the meter by one period, and return its timestamp and value."""
        hour = int(self.time_s - NOW_S) // HOUR_S
        kwh = self.get_kw(hour) * self.period_s / HOUR_S
        self.true_kwh[NOW_S + hour * HOUR_S] += kwh
        self.register_kwh += kwh
        self.time_s += self.period_s
        next_kw = self.get_kw(int(self.time_s - NOW_S) // HOUR_S)
        value = {"register": self.register_kwh, "interval": kwh, "power": next_kw}[self.kind]
        return self.time_s if self.has_timestamps else None, value

    def run_for(self, seconds):
        for _ in range(max(1, int(seconds // self.period_s))):
            self.harness.advance_time(self.period_s).send_reading(*self.take_reading())

    def go_offline(self, seconds, boot_clock="correct", queue_size=0, *, restart=True):
        """Miss `seconds` of readings, of which the broker queues the first `queue_size`."""
        harness, count = self.harness, int(seconds // self.period_s)
        queue = [self.take_reading() for _ in range(count)][:queue_size]
        if not restart:
            harness.wall_s += count * self.period_s
            harness.paused_s += count * self.period_s
        elif boot_clock == "correct":
            harness.simulate_downtime(count * self.period_s)
        else:
            errors_s = {"saved": 0, "saved_hourly": -2400, "unset": 25 - harness.wall_s}
            harness.simulate_downtime(errors_s[boot_clock])
        for timestamp_s, value in queue:
            harness.send_reading(timestamp_s, value, backlog=True)

    def synchronize_clock(self):
        self.harness.wall_s = self.time_s

    def finish(self):
        """Close all buckets, and return them by start time."""
        return {start_s: b for (_, start_s), b in self.harness.close_all().buckets.items()}


def assert_constant_load(gateway):
    """Assert that every hour but the partial first and last has the true 0.5 kWh."""
    buckets = gateway.finish()
    assert buckets.keys() <= gateway.true_kwh.keys()
    for start_s in sorted(gateway.true_kwh)[1:-1]:
        assert buckets[start_s][2:4] == pytest.approx((0.5, 1.0), abs=1e-3), start_s - NOW_S


@pytest.mark.parametrize("has_timestamps", [False, True])
@pytest.mark.parametrize("boot_clock", BOOT_CLOCKS)
@pytest.mark.parametrize("sync_delay_s", [0, 8 * HOUR_S])
@pytest.mark.parametrize("downtime_s", [3 * HOUR_S, DAY_S, 40 * DAY_S])
def test_register_covers_downtime_for_any_boot_clock(
    downtime_s, sync_delay_s, boot_clock, has_timestamps
):
    gateway = SimulatedGateway("register", 300, has_timestamps=has_timestamps)
    gateway.run_for(2 * HOUR_S)
    gateway.go_offline(downtime_s, boot_clock)
    gateway.run_for(sync_delay_s)
    gateway.synchronize_clock()
    gateway.run_for(2 * HOUR_S)
    assert_constant_load(gateway)
    assert gateway.finish()[NOW_S + 3 * HOUR_S].estimated


@pytest.mark.parametrize("queue_size", [0, 100])
def test_meter_clock_replaces_saved_clock_that_is_never_synchronized(queue_size):
    gateway = SimulatedGateway("register", 300, has_timestamps=True)
    gateway.run_for(2 * HOUR_S)
    gateway.go_offline(DAY_S, "saved", queue_size)
    gateway.run_for(9 * HOUR_S)
    assert_constant_load(gateway)


@pytest.mark.parametrize("boot_clock", BOOT_CLOCKS)
def test_truncated_backlog_without_timestamps_loses_no_register_energy(boot_clock):
    gateway = SimulatedGateway("register", 10, has_timestamps=False)
    gateway.run_for(HOUR_S)
    gateway.go_offline(DAY_S, boot_clock, MOSQUITTO_QUEUE_SIZE)
    gateway.run_for(10)
    gateway.synchronize_clock()
    gateway.run_for(HOUR_S)
    assert_constant_load(gateway)
    assert gateway.harness.reasons == []


@pytest.mark.parametrize("boot_clock_s", [NOW_S + 2 * HOUR_S, 25.0])
@pytest.mark.parametrize("sync_index", [1, 2, 150])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)])
def test_meters_with_and_without_timestamps_share_boot_correction(order, sync_index, boot_clock_s):
    streams = Stream("mains", "register"), Stream("mains", "power"), Stream("plug", "register")
    harness = MeteringHarness(*streams)

    def send_minute(time_s):
        kwh = 80 + 0.5 * (time_s - NOW_S) / HOUR_S
        readings = (time_s, kwh), (time_s, 0.5), (None, kwh)
        for index in order:
            harness.send_reading(*readings[index], index)
        harness.advance_time(60)

    for minute in range(120):
        send_minute(NOW_S + 60 * minute)
    harness.simulate_downtime(boot_clock_s - harness.wall_s)
    for minute in range(181):
        time_s = NOW_S + 26 * HOUR_S + 60 * minute
        if minute == sync_index:
            harness.wall_s = time_s
        send_minute(time_s)
    harness.close_all()
    for channel in ("mains", "plug"):
        assert harness.get_series(channel)[:29] == pytest.approx([0.5] * 29, abs=1e-3), channel


def test_broker_outage_is_not_a_clock_correction():
    gateway = SimulatedGateway("power", 60, has_timestamps=False)
    gateway.run_for(HOUR_S)
    gateway.go_offline(60)
    gateway.run_for(2 * HOUR_S)
    gateway.go_offline(5 * HOUR_S, restart=False)
    gateway.run_for(HOUR_S)
    assert {(start_s - NOW_S) // HOUR_S for start_s in gateway.finish()} == {0, 1, 2, 3, 8, 9}


def test_paused_virtual_machine_is_not_a_clock_correction():
    gateway = SimulatedGateway("register", 60, has_timestamps=False)
    gateway.run_for(HOUR_S)
    gateway.go_offline(60)
    gateway.run_for(2 * HOUR_S)
    gateway.go_offline(5 * HOUR_S, restart=False)
    gateway.harness.paused_s = 0.0
    gateway.run_for(HOUR_S)
    assert_constant_load(gateway)


def run_random_scenario(seed):
    random = Random(seed)
    kind = random.choice(["register", "register", "interval", "power"])
    period_s = random.choice([60, 300, 900, HOUR_S])
    scale_kw = 10 ** random.uniform(-1.5, 4.3)
    profile_kw = [scale_kw * random.uniform(0.4, 1) for _ in range(24)]
    gateway = SimulatedGateway(
        kind, period_s, has_timestamps=random.random() < 0.5, get_kw=lambda h: profile_kw[h % 24]
    )
    gateway.run_for(6 * HOUR_S)
    for _ in range(random.randint(1, 4)):
        restart = random.random() < 0.8
        gateway.go_offline(
            random.choice([0, 600, 5 * HOUR_S, DAY_S, 9 * DAY_S, 40 * DAY_S]),
            random.choice(BOOT_CLOCKS),
            random.choice([0, MOSQUITTO_QUEUE_SIZE]),
            restart=restart,
        )
        gateway.run_for(random.choice([0, 1800, 4 * HOUR_S]))
        gateway.synchronize_clock()
        gateway.run_for(4 * HOUR_S)
        if random.random() < 0.3:
            gateway.harness.wall_s += random.choice([-2 * DAY_S, -HOUR_S, HOUR_S, DAY_S, 1e9])
            gateway.run_for(2 * HOUR_S)
            gateway.synchronize_clock()
            gateway.run_for(2 * HOUR_S)
    return gateway


def assert_energy_is_conserved(gateway):
    buckets, true_kwh = gateway.finish(), gateway.true_kwh
    if gateway.kind == "power":  # the last value holds for one more period
        gateway.take_reading()
    assert buckets.keys() <= true_kwh.keys()
    stored_kwh = sum(bucket.value for bucket in buckets.values())
    covered_kwh = sum(
        gateway.get_kw(int(start_s - NOW_S) // HOUR_S) * bucket.coverage
        for start_s, bucket in buckets.items()
    )
    assert stored_kwh == pytest.approx(covered_kwh, rel=0.01)
    if gateway.kind == "register":
        first_step_kwh = gateway.get_kw(0) * gateway.period_s / HOUR_S
        assert stored_kwh == pytest.approx(sum(true_kwh.values()) - first_step_kwh, rel=0.01)


@pytest.mark.parametrize("seed", range(60))
def test_energy_is_conserved_or_marked_missing(seed):
    assert_energy_is_conserved(run_random_scenario(seed))
