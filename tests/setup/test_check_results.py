import pytest

from loadlens.config.endpoints import InfluxConfig
from loadlens.setup.check_results import evaluate_fleet_size
from loadlens.sinks.influx.volume import HomeVolume

VERSION_1, VERSION_2 = {"database": "e"}, {"bucket": "e"}
VOLUME_BY_DETAIL = {"hourly": HomeVolume(26, 2865), "daily": HomeVolume(3, 15)}


@pytest.mark.parametrize(
    ("home_count", "keys", "statuses", "expected_text"),
    [
        (1000, VERSION_1, ["ok"], "1,000 homes make 26,000 series"),
        (25_000, VERSION_1, ["note"], 'set detail = "daily"'),
        (40_000, VERSION_1, ["FAIL"], 'default million; set detail = "daily"'),
        (100_000, VERSION_2, ["note"], '286 million points a week; set detail = "daily"'),
        (100_000, VERSION_1 | {"detail": "daily"}, ["ok"], "300,000 series"),
        (600_000, VERSION_1 | {"detail": "daily"}, ["FAIL", "note"], "max-series-per-database"),
    ],
)
def test_the_fleet_size_is_checked_against_influxdb_limits(
    home_count, keys, statuses, expected_text
):
    influx = InfluxConfig(url="http://127.0.0.1:1", **keys)
    results = list(evaluate_fleet_size(home_count, VOLUME_BY_DETAIL[influx.detail], influx))
    assert [result.status for result in results] == statuses
    assert expected_text in results[0].message
