from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from loadlens.models.calendar import (
    get_hour_phase_s,
    get_local_week,
    get_utc_offset_s,
    get_utc_offsets_s,
)


@pytest.mark.parametrize(
    ("zone", "local_time", "monday", "hour_count"),
    [
        ("Europe/Berlin", "2026-03-29T12:00", "2026-03-23", 167),
        ("Europe/Berlin", "2026-10-25T23:59", "2026-10-19", 169),
        ("Europe/Berlin", "2026-10-26T00:00", "2026-10-26", 168),
        ("Asia/Kathmandu", "2026-01-05T00:00", "2026-01-05", 168),
        ("America/Santiago", "2026-09-06T12:00", "2026-08-31", 167),
    ],
)
def test_a_week_runs_from_local_monday_to_monday(zone, local_time, monday, hour_count):
    zone = ZoneInfo(zone)
    week = get_local_week(
        int(datetime.fromisoformat(local_time).replace(tzinfo=zone).timestamp()), zone
    )
    assert datetime.fromtimestamp(week.start_s, zone).isoformat()[:16] == f"{monday}T00:00"
    assert week.hour_count == hour_count


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Asia/Kolkata", "Australia/Lord_Howe"])
def test_every_hour_lies_in_its_own_week(zone):
    zone = ZoneInfo(zone)
    for start_s in range(1_767_225_600 + get_hour_phase_s(zone), 1_798_761_600, 3600):
        week = get_local_week(start_s, zone)
        assert week.start_s <= start_s < week.end_s
        assert (start_s - week.start_s) % 3600 == 0


@pytest.mark.parametrize("zone", ["America/St_Johns", "Australia/Lord_Howe"])
def test_vectorised_offsets_equal_scalar_offsets(zone):
    times_s = np.arange(1_767_225_600, 1_798_761_600, 1500)
    expected = [get_utc_offset_s(time_s, ZoneInfo(zone)) for time_s in times_s.tolist()]
    assert get_utc_offsets_s(times_s, ZoneInfo(zone)).tolist() == expected
