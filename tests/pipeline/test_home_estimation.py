"""The daemon's estimates equal those made directly from the same hours."""

from zoneinfo import ZoneInfo

import numpy as np
import pytest
from numpy.testing import assert_allclose

from loadlens.models.appliances.history import split_home
from loadlens.models.appliances.model_file import load_model
from loadlens.models.appliances.windows import Windows
from loadlens.models.calendar import get_hour_of_week, get_local_week, get_utc_offsets_s
from loadlens.models.homes import HomeHours
from tests.support.appliances import make_hour_timestamps
from tests.support.installation import OfflinePipeline, make_reading_message, write_config

METER = 'kind = "interval", period = "1h", unit = "kWh", value = "kwh", time = "time"'
HOME_CONFIG = f"""
[[home]]
id = "{{id}}"
mains = {{ topic = "homes/{{id}}/mains", {METER} }}
submeters.laundry = {{ topic = "homes/{{id}}/laundry", {METER} }}
"""


def make_random_home(name, start_s, zone):
    rng = np.random.default_rng(len(start_s))
    mains_kwh = rng.uniform(0.2, 2, len(start_s)).round(3)
    laundry_kwh = rng.uniform(0, 0.2, len(start_s)).round(3)
    offset_s = get_utc_offsets_s(start_s, ZoneInfo(zone))
    return HomeHours(name, start_s, offset_s, mains_kwh, {"laundry": laundry_kwh})


def run_pipeline(directory, homes, zone):
    pipeline = OfflinePipeline(write_config(directory, f'{HOME_CONFIG}timezone = "{zone}"'))
    pipeline.ingest_messages(
        make_reading_message(home.home, start_s, kwh[index].item(), channel)
        for home in homes
        for index, start_s in enumerate(home.start_s.tolist())
        for channel, kwh in {"mains": home.mains_kwh, **home.measured_kwh}.items()
    )
    pipeline.run_pending_jobs()
    return pipeline


@pytest.mark.parametrize(
    ("zone", "monday"),
    [
        ("Europe/Berlin", "2024-03-18T00:00"),
        ("Europe/Berlin", "2024-10-14T00:00"),
        ("Australia/Lord_Howe", "2024-03-24T23:30"),  # its hours start at :30 in summer
        ("Australia/Lord_Howe", "2024-09-23T00:00"),
    ],
)
def test_final_estimates_equal_split_home_across_gaps_and_a_clock_change(tmp_path, zone, monday):
    """The clock changes on the second Sunday. Home c has no earlier reading in that week."""
    start_s, _ = make_hour_timestamps(monday, 3 * 168 + 6, zone)
    selections = {"a": slice(None), "b": np.r_[30:200, 230:510], "c": np.r_[:160, 322:510]}
    homes = [make_random_home(name, start_s[hours], zone) for name, hours in selections.items()]
    points = run_pipeline(tmp_path, homes, zone).read_points("appliance_energy")
    closed_until_s = get_local_week(int(start_s[-1]), ZoneInfo(zone)).start_s
    expected = {
        (home.home, category, hour_s): kwh
        for home in homes
        for category, hourly_kwh in split_home(load_model(), home).items()
        for hour_s, kwh in zip(home.start_s.tolist(), hourly_kwh.tolist(), strict=True)
        if hour_s < closed_until_s
    }
    assert points.keys() == expected.keys()
    assert_allclose([points[key]["kwh"] for key in expected], list(expected.values()), atol=1e-9)


def test_a_live_estimate_uses_the_168_hours_that_end_with_it(tmp_path):
    zone = "Europe/Berlin"
    # The first week has under 48 hours, so it adds no history.
    start_s, _ = make_hour_timestamps("2024-10-26T03:00", 200, zone)
    home = make_random_home("a", start_s, zone)
    points = run_pipeline(tmp_path, [home], zone).read_points("appliance_energy_live")
    window = slice(20, 188)
    windows = Windows(
        get_hour_of_week(home.start_s + home.offset_s)[None, window],
        home.mains_kwh[None, window],
        {"laundry": home.measured_kwh["laundry"][None, window]},
    )
    for category, (kwh,) in load_model().split_latest_hour(windows).items():
        assert points["a", category, home.start_s[187]]["kwh"] == pytest.approx(kwh, abs=1e-9)
