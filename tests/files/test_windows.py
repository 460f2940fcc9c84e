import numpy as np
import pytest

from tests.support.tables import make_times, read_single_home_channels, write_lines


@pytest.mark.parametrize("header", ["Import (kW)", "Import (kWh)", "Meter (kWh)"])
def test_windows_give_the_buckets_of_a_single_pass(tmp_path, monkeypatch, header):
    kw = np.random.default_rng(0).uniform(0.2, 2, 400).repeat(10)
    kw[2500:2600] *= -1
    values = {"Import (kW)": kw, "Import (kWh)": kw / 60}.get(header, 900 + kw.cumsum() / 60)
    lines = [f"{time},{value}" for time, value in zip(make_times(4000, 1), values, strict=True)]
    path = write_lines(tmp_path, f"time,{header}", *lines[:990], *lines[1200:])
    expected = read_single_home_channels(path)
    for name, value in {"MAX_UNSPLIT_CELLS": 0, "WINDOW_ROWS": 1000, "OVERLAP_ROWS": 300}.items():
        monkeypatch.setattr(f"loadlens.files.windows.{name}", value)
    channels = read_single_home_channels(path)
    assert set(channels) == set(expected) == {"mains", "export"}
    for name, buckets in channels.items():
        assert buckets.start_s.tolist() == expected[name].start_s.tolist()
        assert buckets.value == pytest.approx(expected[name].value)
    np.testing.assert_allclose(
        channels["mains"].minutes.kw, expected["mains"].minutes.kw, atol=1e-4
    )
