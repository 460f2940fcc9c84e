import json
import math
import random
from contextlib import suppress

import pytest
from pydantic import ValidationError

from loadlens.decoding.formats import PayloadError
from loadlens.decoding.meter_config import MeterConfig
from loadlens.decoding.timestamps import MAX_TIME_S, MIN_TIME_S
from loadlens.errors import InputError
from tests.support.payloads import (
    DEVICES,
    EDGE_CASE_VALUES,
    NOON_S,
    Device,
    build_meter_plan,
    mutate_payload,
)

ITERATION_COUNT = 600
CUSTOM_DEVICES = {
    "state": Device(
        {"topic": "t", "kind": "state", "value": "s", "time": "t", "time_format": "%d.%m.%Y"},
        {"t": {"s": "on", "t": "03.02.2025"}},
        {},
    ),
    "phases": Device(
        {"topic": "t", "kind": "power", "unit": "W", "value": "p - q", "bits": 16, "serial": "n"},
        {"t": [{"p": [1, 2], "q": 3, "n": "a"}]},
        {},
    ),
}


@pytest.mark.parametrize("name", DEVICES | CUSTOM_DEVICES)
def test_mutated_payload_yields_valid_samples_or_payload_error(name):
    device, rng = (DEVICES | CUSTOM_DEVICES)[name], random.Random(name)
    plan = build_meter_plan(device.settings, "variable" if name == "state" else "mains")
    sample_count = 0
    for _ in range(ITERATION_COUNT):
        payload = mutate_payload(rng.choice(list(device.messages.values())), rng)
        for decoder in plan.decoders:
            try:
                samples = decoder.decode_payload(payload, NOON_S)
            except PayloadError as error:
                assert str(error).isprintable() and len(str(error)) < 2000
                continue
            for _, time_s, value, serial in samples:
                sample_count += 1
                assert time_s is None or MIN_TIME_S <= time_s < MAX_TIME_S
                assert value is None or name == "state" or math.isfinite(value)
                assert serial is None or isinstance(serial, str)
    assert sample_count > 0


def test_mutated_settings_yield_a_plan_or_validation_error():
    rng, valid_count = random.Random(0), 0
    all_settings = [device.settings for device in (DEVICES | CUSTOM_DEVICES).values()]
    edge_cases = [
        *EDGE_CASE_VALUES,
        "power",
        "W",
        "a/b",
        ["a", "b"],
        {"value": "x"},
        {"topic": ["a"]},
    ]
    for _ in range(4000):
        settings = json.loads(json.dumps(rng.choice(all_settings)))
        settings[rng.choice(list(MeterConfig.model_fields))] = rng.choice(edge_cases)
        with suppress(ValidationError, InputError):
            valid_count += bool(build_meter_plan(settings).decoders)
    assert 100 < valid_count < 3000
