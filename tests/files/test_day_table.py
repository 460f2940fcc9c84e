from itertools import pairwise

import pytest

from loadlens.errors import InputError
from tests.support.tables import (
    make_loads,
    make_times,
    parse_unix_time,
    read_single_home,
    read_single_home_channels,
    write_lines,
)

HALF_HOURS = make_times(49, 30)
LABELS = {
    "starts": [f"{time:%H:%M}" for time in HALF_HOURS[:-1]],
    "ends": [f"{time:%H:%M}" for time in HALF_HOURS[1:]],
    "ends at 24:00": [f"{time:%H:%M}" for time in HALF_HOURS[1:-1]] + ["24:00"],
    "twelve-hour ends": [f"{time:%I:%M %p}" for time in HALF_HOURS[1:]],
    "ranges": [f"{a:%H:%M}-{b:%H:%M}" for a, b in pairwise(HALF_HOURS)],
    "digits": [f"{time:%H%M}" for time in HALF_HOURS[1:]],
    "numbers": [str(number + 1) for number in range(48)],
    "numbers from 0": [f"hh_{number}" for number in range(48)],
}


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_interval_label_formats(tmp_path, labels):
    half_hour_kwh = [kwh / 2 for kwh in make_loads(48) for _ in range(2)]
    rows = (
        ",".join([f"{day}/01/2024", *map(str, half_hour_kwh[offset : offset + 48]), "99.9", "A"])
        for day, offset in ((15, 0), (16, 48))
    )
    header = ",".join(["Date", *labels, "Total", "Quality"])
    home = read_single_home(write_lines(tmp_path, "Consumption in kWh", "", header, *rows))
    assert home.start_s[0] == parse_unix_time("2024-01-15")
    assert home.mains_kwh == pytest.approx(make_loads(48))


def test_channel_column_separates_consumption_and_generation(tmp_path):
    header = ",".join(["Customer", "Postcode", "Consumption Category", "date", *LABELS["ends"]])
    rows = (f"7,2076,{kind},15-Jan-24" + f",{kwh}" * 48 for kind, kwh in (("GC", 0.5), ("GG", 2)))
    path = write_lines(tmp_path, header, *rows)
    home = read_single_home(path, unit="kWh")
    assert (home.home, home.mains_kwh.tolist()) == ("7", [1] * 24)
    assert read_single_home_channels(path, unit="kWh")["solar"].value.tolist() == [4] * 24


def test_25_hour_day_uses_the_25th_column(tmp_path):
    header = "Date," + ",".join(f"HE{hour + 1}" for hour in range(25))
    path = write_lines(tmp_path, header, "2024-11-02" + ",1" * 24 + ",", "2024-11-03" + ",2" * 25)
    with pytest.raises(InputError, match=r"line 3: .*--timezone"):
        read_single_home(path, unit="kWh")
    home = read_single_home(path, unit="kWh", zone="America/Chicago")
    assert home.start_s[-1] == parse_unix_time("2024-11-03T23:00-06:00")
    assert home.mains_kwh.tolist() == [1] * 24 + [2] * 25


def test_zero_in_nonexistent_hour_is_dropped(tmp_path):
    header = "Date," + ",".join(f"{hour}:00" for hour in range(24))
    path = write_lines(tmp_path, header, "2024-03-10,1,1,0" + ",1" * 21)
    assert read_single_home(path, unit="kWh", zone="America/Chicago").mains_kwh.tolist() == [1] * 23
