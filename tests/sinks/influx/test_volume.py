from pathlib import Path

import pytest

from loadlens.config.settings import load_config
from loadlens.sinks.influx.volume import estimate_home_volume
from loadlens.sinks.measurements import MEASUREMENTS
from tests.support.installation import (
    FLEET_CONFIG,
    HOUR_S,
    MONDAY_S,
    OfflinePipeline,
    flush_outbox,
    make_constant_load_messages,
    read_influxdb_points,
    write_config,
)

DOCS_PATH = Path(__file__).parents[3] / "docs" / "measurements.md"
METER_KEYS = 'value = "kwh", time = "time"'
REGISTER_KEYS = f'kind = "register", unit = "kWh", {METER_KEYS}'
EXTRA_METERS = f"""
absent = ["tv"]
solar = {{ topic = "homes/{{id}}/solar", {REGISTER_KEYS} }}
temperature = {{ topic = "homes/{{id}}/temperature", kind = "gauge", max_gap = "2h", {METER_KEYS} }}
submeters.sauna = {{ topic = "homes/{{id}}/sauna", {REGISTER_KEYS} }}
submeters.laundry = {{ topic = "homes/{{id}}/laundry", {REGISTER_KEYS} }}
"""


@pytest.mark.parametrize("detail", ["hourly", "daily"])
@pytest.mark.parametrize("extra_meters", ["", EXTRA_METERS], ids=["mains", "five_meters"])
def test_estimate_equals_the_contents_of_a_real_server(tmp_path, influxdb, detail, extra_meters):
    config_path = write_config(
        tmp_path,
        FLEET_CONFIG + extra_meters,
        influxdb=influxdb,
        influxdb_keys=f'detail = "{detail}"',
    )
    pipeline = OfflinePipeline(config_path)
    (home,) = pipeline.config.home
    pipeline.ingest_messages(
        (topic.replace("mains", channel), payload)
        for topic, payload in make_constant_load_messages("a", 170, kw=0.1)
        for channel in home.meters
    )
    flush_outbox(pipeline)

    times_s = [key[-1] for name in MEASUREMENTS for key in read_influxdb_points(influxdb, name)]
    assert estimate_home_volume(pipeline.config, home, detail) == (
        len(influxdb.query("SHOW SERIES")),
        sum(time_s < MONDAY_S + 168 * HOUR_S for time_s in times_s),
    )


@pytest.mark.parametrize("detail", ["hourly", "daily"])
def test_documented_volume_equals_the_estimate(tmp_path, detail):
    config = load_config(write_config(tmp_path))
    series_count, points_per_week = estimate_home_volume(config, config.home[0], detail)
    assert f'| `"{detail}"` | {series_count} | {points_per_week:,} |' in DOCS_PATH.read_text()
