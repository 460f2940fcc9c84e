"""Inverters and batteries that stop sending while idle, or during an outage."""

import numpy as np
import pytest

from tests.support.installation import (
    HOUR_S,
    MONDAY_S,
    OfflinePipeline,
    make_reading_message,
    write_config,
)
from tests.support.pages import serve_pages

STEP_S = 600
HOURS = np.arange(0, 170 * HOUR_S, STEP_S) / HOUR_S
LOAD_KW = 0.6
SOLAR_KW = 4 * np.sin((HOURS % 24 - 6.4) / 12 * np.pi).clip(0)


def run_week(directory, kind, is_sent, battery_kw=None):
    """Ingest a week of `LOAD_KW`. `is_sent` masks the readings by channel, default all.

    Returns the kWh of all appliances, the number of hours with estimates, and the page's text.
    """
    net_kw = LOAD_KW - SOLAR_KW + (0 if battery_kw is None else battery_kw)
    flows_kw = {"mains": net_kw.clip(0), "export": (-net_kw).clip(0), "solar": SOLAR_KW}
    if battery_kw is not None:
        flows_kw["battery"] = battery_kw
    lines, values = ['[[home]]\nid = "a"'], {}
    for name, kw in flows_kw.items():
        is_power = kind == "power" and name in is_sent
        keys = 'kind = "power", unit = "kW"' if is_power else 'kind = "register", unit = "kWh"'
        lines.append(f'{name} = {{topic = "homes/a/{name}", {keys}, value = "kwh", time = "time"}}')
        values[name] = kw if is_power else np.cumsum([100, *(kw * STEP_S / HOUR_S)])
    pipeline = OfflinePipeline(write_config(directory, "\n".join(lines)))
    for indices in np.arange(len(HOURS)).reshape(170, -1).tolist():
        messages = (
            make_reading_message("a", MONDAY_S + index * STEP_S, round(series[index], 4), name)
            for index in indices
            for name, series in values.items()
            if name not in is_sent or is_sent[name][index]
        )
        pipeline.ingest_messages(messages, HOUR_S)
    pipeline.run_pending_jobs()
    points = pipeline.read_points("appliance_energy")
    with serve_pages(pipeline.config) as server:
        text = server.get("site", id="a", week="").text
    return sum(row["kwh"] for row in points.values()), len({key[-1] for key in points}), text


@pytest.mark.parametrize("kind", ["register", "power"])
def test_an_inverter_that_sends_only_while_generating_causes_no_gap(tmp_path, kind):
    kwh, hour_count, text = run_week(tmp_path, kind, {"solar": SOLAR_KW > 0})
    assert (kwh, hour_count) == (pytest.approx(168 * LOAD_KW, rel=0.01), 168)
    assert "168 h measured" in text


@pytest.mark.parametrize("kind", ["register", "power"])
@pytest.mark.parametrize("first_day", [0, 3])
def test_an_idle_or_new_battery_loses_no_hours(tmp_path, kind, first_day):
    daily_kw = np.array([0] * 9 + [0.4] * 5 + [0] * 4 + [-0.5] * 4 + [0] * 2)
    battery_kw = daily_kw[HOURS.astype(int) % 24] * (first_day <= HOURS // 24)
    is_sent = (battery_kw != 0) | np.roll(battery_kw != 0, 1)
    kwh, hour_count, text = run_week(tmp_path, kind, {"battery": is_sent}, battery_kw)
    assert (kwh, hour_count) == (pytest.approx(168 * LOAD_KW, rel=0.01), 168)
    assert "168 h measured" in text


@pytest.mark.parametrize("channels", [("solar",), ("mains", "export"), ("export",)])
def test_an_outage_of_one_meter_adds_no_load(tmp_path, channels):
    is_online = (HOURS < 34) | (HOURS > 110)
    kwh, hour_count, text = run_week(tmp_path, "register", dict.fromkeys(channels, is_online))
    assert 0.85 < kwh / (168 * LOAD_KW) < 1.02
    assert hour_count == 168
    assert "estimated over a gap" in text
