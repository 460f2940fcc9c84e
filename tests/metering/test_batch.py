import numpy as np
import pytest

from loadlens.files.buildings import read_records
from loadlens.files.homes import read_homes
from loadlens.metering.aggregation import BucketTiming
from loadlens.metering.batch import StreamSeries, aggregate_series
from loadlens.models.readings import HOUR_S, Stream
from tests.support.metering import MONDAY_2015_S as T0
from tests.support.metering import MeteringHarness


def aggregate_hours(stream, time_s, values):
    return aggregate_series([StreamSeries(stream, time_s, values)], BucketTiming(HOUR_S))[0]


@pytest.mark.parametrize("gaps_s", [(60,), (6, 7, 8, 14), (900,)])
@pytest.mark.parametrize("kind", ["register", "power", "interval", "gauge"])
def test_a_series_gives_the_same_buckets_as_live_readings(kind, gaps_s):
    random = np.random.default_rng(1)
    gap_s = random.choice(gaps_s, 3000).astype(float)
    gap_s[random.integers(3000, size=3)] = 5000
    time_s, values = T0 + gap_s.cumsum(), random.uniform(-1, 4, 3000)
    if kind == "register":
        values = 100 + (np.maximum(values, 0) * gap_s / HOUR_S).cumsum()
        values[2000:] -= values[2000]
    values[random.integers(3000, size=4)] = [0, 91000, -8388.608, 8.388608]
    negative = "export" if kind == "power" else None
    stream = Stream("mains", kind, period_s=gaps_s[0], negative_channel=negative)
    live = MeteringHarness(stream, batch=500)
    for reading in zip(time_s.tolist(), values.tolist(), strict=True):
        live.send_reading(*reading)
    live.close_all()

    for channel, arrays in aggregate_hours(stream, time_s, values).items():
        for field, column in zip(arrays._fields, arrays[:-1], strict=False):
            expected = np.array(live.get_series(channel, field), float)
            np.testing.assert_allclose(column.astype(float), expected, atol=1e-7, err_msg=field)


def test_a_blank_ends_power_and_is_bridged_by_a_register():
    time_s, values = T0 + 1800.0 * np.arange(3), np.array([2.0, np.nan, 4.0])
    power = aggregate_hours(Stream("x", "power"), time_s, values)["x"]
    register = aggregate_hours(Stream("x", "register"), time_s, values)["x"]
    assert (power.value[0], power.coverage[0]) == (1.0, 0.5)
    assert (register.value.tolist(), register.coverage.tolist()) == ([2.0], [1.0])


def test_rejections_are_returned():
    series = StreamSeries(Stream("x", "register"), T0 + 900.0 * np.arange(3), np.array([5, 0, 5.1]))
    _, rejections = aggregate_series([series], BucketTiming(HOUR_S))
    assert [rejection.reason for rejection in rejections] == ["glitch"]


def test_an_empty_series_has_no_buckets():
    arrays = aggregate_hours(Stream("x", "power"), np.empty(0), np.empty(0))["x"]
    assert len(arrays.start_s) == 0


@pytest.mark.parametrize("kind", ["register", "power", "interval"])
def test_no_real_load_of_homes_or_a_steel_plant_is_rejected(data_dir, kind):
    plant = read_records([data_dir / "buildings" / "steel-plant.csv"])
    series = [(plant.columns["Usage_kWh"], plant.period_s)]
    for home in read_homes(sorted((data_dir / "homes").glob("measured-opsd*"))):
        series += [(kwh, HOUR_S) for kwh in (home.mains_kwh, *home.measured_kwh.values())]
    for measured_kwh, period_s in series:
        kwh = np.append(measured_kwh[measured_kwh >= 0][:10_000], 0)
        values = {"register": kwh.cumsum() - kwh, "power": kwh * HOUR_S / period_s}.get(kind, kwh)
        time_s, stream = T0 + period_s * np.arange(len(kwh)), Stream("x", kind, period_s=period_s)
        arrays = aggregate_hours(stream, time_s, values)["x"]
        assert arrays.value.sum() == pytest.approx(kwh.sum())
