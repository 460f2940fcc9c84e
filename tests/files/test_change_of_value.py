from datetime import UTC, datetime

import numpy as np
import pytest

from loadlens.files.buildings import read_records
from loadlens.models.readings import DAY_S, HOUR_S, QUARTER_S
from tests.support.metering import MONDAY_2015_S
from tests.support.tables import read_single_home


def write_log(path, rows):
    lines = [f"{datetime.fromtimestamp(MONDAY_2015_S + s, UTC).isoformat()},{v}" for s, v in rows]
    path.write_text("\n".join([f"timestamp,{path.stem}", *lines]))
    return path


def test_last_change_is_held_until_the_other_files_end(tmp_path):
    paths = [
        write_log(tmp_path / "air.csv", [(QUARTER_S * i, 18 + i * i % 7) for i in range(7 * 96)]),
        write_log(tmp_path / "fan.csv", [(0, "Off"), (7 * HOUR_S, "On"), (3 * DAY_S, "Off")]),
        write_log(tmp_path / "target.csv", [(0, 20), (DAY_S, 22), (4 * DAY_S, 21)]),
    ]
    columns = read_records(paths).columns
    assert columns["fan"].tolist() == ["Off"] * 28 + ["On"] * 260 + ["Off"] * 4 * 96
    assert columns["target"].tolist() == [20] * 96 + [22] * 3 * 96 + [21] * 3 * 96


def test_power_that_changes_only_every_few_hours_is_held(tmp_path):
    rng = np.random.default_rng(1)
    time_s, kw = np.cumsum([0, *rng.integers(600, 6 * HOUR_S, 60)]), rng.uniform(0.1, 3, 61)
    time_s[-1] += -time_s[-1] % HOUR_S
    path = write_log(tmp_path / "mains (kW).csv", zip(time_s.tolist(), kw, strict=True))
    expected_kwh = np.diff(time_s) @ kw[:-1] / HOUR_S
    assert read_single_home(path).mains_kwh.sum() == pytest.approx(expected_kwh)
    assert read_records(path, period_s=HOUR_S).columns["mains"].sum() == pytest.approx(expected_kwh)
