"""Decoded samples produce the expected hourly buckets in metering."""

import pytest

from loadlens.metering.site import BucketTiming, SiteMeters
from loadlens.models.readings import HOUR_S, Arrival
from tests.support.metering import MemoryPageStorage
from tests.support.payloads import NOON_S, build_meter_plan, encode_payload

SHELLY = {"preset": "shelly", "topic": "em/status/emdata:0"}


def build_unbalanced_phase_messages(hours):
    return {
        "em/status/emdata:0": {
            "total_act": 5000 + 1000 * hours,
            "total_act_ret": 900 + 1500 * hours,
        },
        "em/status/em:0": {"a_act_power": -1500, "b_act_power": 600, "c_act_power": 400},
    }


def build_per_phase_messages(hours):
    base = "shellies/shellyem3-1/emeter"
    return {f"{base}/{n}/total": str(7000 + 100 * (n + 1) * hours) for n in range(3)}


@pytest.mark.parametrize(
    ("settings", "build_messages", "mains_kwh", "export_kwh"),
    [
        (SHELLY, build_unbalanced_phase_messages, 1.0, 1.5),
        (SHELLY | {"net_phases": True}, build_unbalanced_phase_messages, 0, 0.5),
        (SHELLY | {"kind": "power"}, build_unbalanced_phase_messages, 0, 0.5),
        (
            SHELLY | {"kind": "power", "net_phases": False},
            build_unbalanced_phase_messages,
            1.0,
            1.5,
        ),
        ({"preset": "shelly", "topic": "shellies/shellyem3-1"}, build_per_phase_messages, 0.6, 0),
        ({"preset": "zigbee2mqtt", "topic": "z/p"}, lambda _: {"z/p": {"power": 250}}, 0.25, 0),
        (
            {"preset": "tasmota", "topic": "t"},
            lambda _: {"t": {"SML": {"Total_in": 70.0, "Power_curr": -800}}},
            0,
            0.8,
        ),
    ],
)
def test_decoded_samples_yield_expected_hourly_energy(
    settings, build_messages, mains_kwh, export_kwh
):
    plan = build_meter_plan(settings)
    site = SiteMeters(plan.streams, BucketTiming(HOUR_S, 0), MemoryPageStorage())
    kwh = {"export": 0}
    for elapsed_s in range(0, 3 * HOUR_S, 60):
        now_s = NOON_S + elapsed_s
        messages = build_messages(elapsed_s / HOUR_S)
        for decoder in (decoder for decoder in plan.decoders if decoder.topic in messages):
            site.add_samples(
                decoder.decode_payload(encode_payload(messages[decoder.topic]), now_s),
                Arrival(now_s, elapsed_s),
            )
        buckets = site.close_buckets(now_s, elapsed_s)
        kwh |= {
            bucket.channel: bucket.value for bucket in buckets if bucket.start_s == NOON_S + HOUR_S
        }
    assert kwh == pytest.approx({"mains": mains_kwh, "export": export_kwh}, abs=1e-9)
