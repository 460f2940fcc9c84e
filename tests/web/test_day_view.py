import time
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from loadlens.models.homes import CATEGORIES
from tests.support.installation import OfflinePipeline, write_config
from tests.support.minute_homes import (
    DAY_MINUTES,
    NIGHT_TARIFF,
    format_minute_home,
    ingest_now,
    make_minute_messages,
    make_pulses,
)
from tests.support.pages import make_hourly_buckets, make_household_kwh, populate_store, serve_pages

NOON = DAY_MINUTES + 720  # of Tuesday 2 January 2024
DISHWASHER_KW = {"dishwasher": make_pulses(NOON + 240, (1200, 60, 1.5), (NOON + 10, 45, 2))}


def start_home(directory, *channels, **options):
    entry = format_minute_home("a", *channels, **options)
    return OfflinePipeline(write_config(directory, entry, top_level_keys=NIGHT_TARIFF))


def find_run_texts(page, title="Dishwasher"):
    runs = page.find_elements("ol", 'class="runs"')
    return [run.text for run in runs[0].find_elements("li") if run.text.startswith(title)]


def get_now_text(page):
    return page.find_elements("section", 'data-figure="now"')[0].text


def test_a_run_shows_in_its_first_minute_and_is_revised_until_it_ends(tmp_path):
    pipeline = start_home(tmp_path, "submeters.dishwasher")
    with serve_pages(pipeline.config) as server:

        def fetch_page_after(first, end):
            ingest_now(pipeline, make_minute_messages(DISHWASHER_KW, range(first, end)))
            return server.get()

        page = fetch_page_after(0, NOON + 11)
        assert "Today Tuesday 2 Jan 2024" in page.text
        assert get_now_text(page).startswith("Now 12:10 2.12 kW Dishwasher since 12:10 2.00 kW")
        assert find_run_texts(page)[0].startswith("Dishwasher running 0.03 kWh · €0.01 12:10 – now")

        page = fetch_page_after(NOON + 11, NOON + 40)
        assert "Dishwasher since 12:10 · 1.0 kWh so far 2.00 kW" in get_now_text(page)
        assert page.get_figure("day-used").startswith("Used today 2.5 kWh 66% more than usual")
        # 12 h 40 min of 120 W, of which 3 h are cheap, and 1 kWh of the dishwasher.
        assert page.get_figure("day-cost").startswith("Cost today €0.90")

        page = fetch_page_after(NOON + 40, NOON + 240)
        assert "Dishwasher" not in get_now_text(page)
        assert find_run_texts(page) == [
            "Dishwasher measured 1.50 kWh · €0.60 12:10 – 12:55 · 45 min · up to 2.00 kW"
            " €0.15 if started at 02:00"
        ]


def test_any_day_has_its_own_totals_runs_and_chart(tmp_path):
    pipeline = start_home(tmp_path, "submeters.dishwasher")
    ingest_now(pipeline, make_minute_messages(DISHWASHER_KW), age_s=600)
    with serve_pages(pipeline.config) as server:
        assert get_now_text(server.get()).startswith("Now – No current reading")
        page = server.get("site", id="a", day="2024-01-01")
        assert "Monday 1 Jan 2024" in server.get("site", id="a", day="0001-01-01").text
        assert server.get("site", id="a", day="tomorrow").status == 400
    assert "Monday 1 Jan 2024" in page.text
    assert page.get_figure("day-cost").startswith("Cost €1.64")
    assert find_run_texts(page)[0].startswith("Dishwasher measured 1.50 kWh · €0.60 20:00 – 21:00")
    rows = page.get_rows("day-breakdown")
    assert ["Dishwasher measured", "1.50", "€0.60"] in rows
    assert sum(float(row[1]) for row in rows) == pytest.approx(4.38, abs=0.03)
    watts = np.sum([series["values"] for series in page.get_charts()[0]["series"]], axis=0)
    assert watts == pytest.approx(120 + 1000 * DISHWASHER_KW["dishwasher"][:DAY_MINUTES], abs=6)


def test_a_large_load_that_is_not_recognised_shows_with_its_start(tmp_path):
    absent = [category for category in CATEGORIES if category != "other"]
    pipeline = start_home(tmp_path, extra_keys=f"absent = {absent}")
    ingest_now(pipeline, make_minute_messages({"mains": 0.1 + make_pulses(200, (198, 2, 3))}))
    with serve_pages(pipeline.config) as server:
        expected = "Now 03:19 3.10 kW Not recognised yet since 03:18 3.00 kW Everything else 100 W"
        assert get_now_text(server.get()) == expected


def test_the_first_readings_are_charted_before_any_hour_has_closed(tmp_path):
    pipeline = start_home(tmp_path)
    start_s = int(time.time()) // 60 * 60 - 120
    ingest_now(pipeline, make_minute_messages({"mains": np.full(2, 0.6)}, start_s=start_s))
    with serve_pages(pipeline.config) as server:
        page = server.get()
    assert "600 W" in get_now_text(page)
    assert page.get_charts()[0]["series"]
    assert "No readings for" not in page.text


def test_self_consumed_solar_power_is_free_in_the_open_hour(tmp_path):
    pipeline = start_home(tmp_path, "solar", "export")
    flows_kw = {"mains": np.zeros(40), "solar": np.full(40, 3.0), "export": np.full(40, 1.8)}
    ingest_now(pipeline, make_minute_messages(flows_kw))
    with serve_pages(pipeline.config) as server:
        page = server.get()
    assert "1.20 kW Solar 3.00 kW Exporting 1.80 kW" in get_now_text(page)
    assert {row[2] for row in page.get_rows("day-breakdown")} == {"€0.00"}


def test_a_day_of_hourly_readings_has_25_hours_when_the_clock_changes(tmp_path):
    start_s = int(datetime(2024, 10, 21, tzinfo=ZoneInfo("Europe/Berlin")).timestamp())
    buckets = make_hourly_buckets(make_household_kwh(2, evening_kwh=0.2), start_s=start_s)
    with serve_pages(populate_store(tmp_path, {"a": buckets})) as server:
        week_page = server.get("site", id="a", week="2024-10-21")
        assert 'href="site?id=a&amp;day=2024-10-27">Sun' in week_page.source
        assert "Day by day" in server.get().text  # imported history opens on its week
        page = server.get("site", id="a", day="2024-10-27")
    assert page.get_figure("day-used").startswith("Used 5.0 kWh")
    assert sum(float(row[1]) for row in page.get_rows("day-breakdown")) == pytest.approx(
        5, abs=0.03
    )
    assert "Runs need a reading at least every 15 minutes" in page.text
