from dataclasses import replace
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from loadlens.config.endpoints import MqttConfig
from loadlens.models.readings import Stream
from loadlens.simulator.daemon_config import write_daemon_config
from loadlens.simulator.homes import simulate_home
from loadlens.simulator.meter_faults import (
    METER_FAULT_KINDS,
    inject_meter_faults,
    list_applicable_faults,
)
from loadlens.simulator.meters import build_home_meter
from tests.support.installation import OfflinePipeline
from tests.support.metering import MONDAY_2015_S, MeteringHarness

ENCODINGS = ["register", "interval", "power"]


@pytest.fixture(scope="module")
def homes():
    return [simulate_home(seed, int(MONDAY_2015_S), 5, ZoneInfo("UTC")) for seed in range(4)]


def run_metering(meter, **options):
    kind = meter.spec.kind
    harness = MeteringHarness(Stream("mains", kind, period_s=meter.spec.period_s), **options)
    for timestamp_s, value in zip(meter.timestamp_s.tolist(), meter.values.tolist(), strict=True):
        if not np.isnan(value):
            harness.send_reading(float(timestamp_s), value / 1000 if kind == "power" else value)
    return harness.close_all()


@pytest.mark.parametrize("kind", METER_FAULT_KINDS)
def test_each_fault_changes_the_payloads(homes, kind):
    register_kinds = [*list_applicable_faults("register", has_power=True), "cached"]
    encoding = "register+power" if kind in register_kinds else "power"
    meter = build_home_meter(replace(homes[0], minutes=None), encoding, 900)
    faulty, faults = inject_meter_faults(meter, [kind], np.random.default_rng(1))
    assert [fault.kind for fault in faults] == [kind]
    assert [message[2] for message in faulty.iter_messages()] != [
        message[2] for message in meter.iter_messages()
    ]


def test_inapplicable_fault_is_skipped(homes):
    meter = build_home_meter(homes[0], "interval", 3600)
    faulty, faults = inject_meter_faults(meter, ["reset"], np.random.default_rng(1))
    assert faults == []
    assert list(faulty.iter_messages()) == list(meter.iter_messages())


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_total_energy_is_correct_under_any_mix_of_faults(homes, encoding, seed):
    rng, home = np.random.default_rng(seed), homes[seed % len(homes)]
    meter = build_home_meter(home, encoding, 900)
    faulty, faults = inject_meter_faults(
        meter, rng.choice(list_applicable_faults(encoding), 20).tolist(), rng
    )
    harness = run_metering(faulty, restarts=seed % 3 == 0, batch=int(rng.choice([1, 7, 1000])))

    deficit_kwh = home.mains_kwh.sum() - harness.get_total()
    assert -1e-4 < deficit_kwh < sum(fault.max_lost_kwh for fault in faults) + 1e-4
    assert min(harness.get_series()) >= 0
    assert {start_s for _, start_s in harness.buckets} <= set(home.start_s.tolist())
    is_unaffected = np.ones(len(home.start_s), bool)
    for fault in faults:
        is_unaffected &= np.abs(home.start_s - fault.start_s - 1800) > 3 * 3600
    for start_s, kwh in zip(
        home.start_s[is_unaffected], home.mains_kwh[is_unaffected], strict=True
    ):
        assert harness.buckets["mains", start_s].value == pytest.approx(kwh, abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["frozen", "repeated_value", "cached", "other_device", "jump"])
def test_the_power_corrects_faults_of_the_register(tmp_path, homes, kind, seed):
    home = homes[seed]
    meter = build_home_meter(home, "register+power", 300)
    faulty, (fault,) = inject_meter_faults(meter, [kind], np.random.default_rng(seed))
    write_daemon_config(tmp_path / "loadlens.toml", [faulty], ZoneInfo("UTC"), MqttConfig())
    pipeline = OfflinePipeline(tmp_path / "loadlens.toml")
    pipeline.ingest_messages([message[1:] for message in faulty.iter_messages()])
    pipeline.ingest_messages(after_s=8 * 3600)
    points = pipeline.read_points("energy_hourly")
    kwh = [points[home.home, "mains", start_s]["kwh"] for start_s in home.start_s.tolist()]
    max_error_kwh = fault.max_lost_kwh if kind == "other_device" else 0.03
    assert np.abs(kwh - home.mains_kwh).sum() <= max_error_kwh + 1e-3
