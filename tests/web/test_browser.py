"""The page and the report in headless Chromium."""

from contextlib import contextmanager
from itertools import pairwise
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from click.testing import CliRunner
from playwright.sync_api import expect, sync_playwright

from loadlens.cli.main import main
from loadlens.metering.minute_codec import encode_profile
from loadlens.models.calendar import format_iso_utc
from loadlens.simulator.buildings import simulate_building
from tests.support.home_readings import make_home_kw
from tests.support.installation import FLEET_CONFIG, HOUR_S, MONDAY_S, OfflinePipeline, write_config
from tests.support.minute_homes import (
    DAY_MINUTES,
    NIGHT_TARIFF,
    format_minute_home,
    ingest_now,
    make_minute_messages,
    make_pulses,
)
from tests.support.pages import (
    OFFICE_CONFIG,
    SPECIAL_CHARACTER_ID,
    make_hourly_buckets,
    make_household_kwh,
    populate_store,
    serve_pages,
)

NO_NETWORK = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
LONG_ID = "W" * 128
PHONE = {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark"}
MARKUP_TEXT = '"><img src=x onerror=alert(1)></script>'
HORIZONTAL_OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
FIRST_CHART = "Chart.getChart(document.querySelector('.week canvas'))"
# For each visible chart, whether the canvas is opaque at the position of its second data point.
CHARTS_RENDERED = """[...document.querySelectorAll("canvas")]
  .filter((node) => node.checkVisibility())
  .map((canvas) => {
    const [mark] = Chart.getChart(canvas).getDatasetMeta(0).data.slice(1);
    const { x, y } = mark.getCenterPoint();
    const { data } = canvas.getContext("2d").getImageData(x - 1, y - 1, 3, 3);
    return data.some((value, index) => index % 4 === 3 && value > 150);
  })"""


@pytest.fixture(scope="module")
def browser(program):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=NO_NETWORK)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = make_hourly_buckets(make_household_kwh(1) + make_household_kwh(1, evening_kwh=2.2))
    homes = {
        "flat": home,
        SPECIAL_CHARACTER_ID: home + make_hourly_buckets([0.1] * 336, MARKUP_TEXT),
        "..": home,
        LONG_ID: home,
    }
    office = simulate_building(1, MONDAY_S, 21, ZoneInfo("Europe/Berlin"))
    ventilation = office.columns["ventilation"]
    ventilation[ventilation == "on"] = MARKUP_TEXT
    config = populate_store(
        tmp_path_factory.mktemp("browsed"), homes, {"office": office}, FLEET_CONFIG + OFFICE_CONFIG
    )
    with serve_pages(config) as server:
        yield server


@contextmanager
def open_page(browser, url, **device):
    """Open `url`, and fail on any console message, script error, dialog or external request."""
    page = browser.new_page(timezone_id="Pacific/Auckland", **device)
    errors, requests = [], []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error.message))
    page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: requests.append(request.url))
    try:
        page.goto(url)
        yield page
        assert page.locator("img").count() == 0
    finally:
        page.close()
    assert errors == []
    assert [request_url for request_url in requests if not request_url.startswith(url)] == []


def locate_used_figure(page):
    return page.locator("[data-figure=used]:visible .figure")


def test_ranking_homes_opening_one_and_navigating_its_weeks(browser, server):
    with open_page(browser, server.url) as page:
        page.get_by_label("Search").fill("fl")
        page.get_by_label("Rank homes by").select_option(label="Total use")
        page.get_by_role("button", name="Apply").click()
        expect(page.locator("tbody a")).to_have_text(["flat"])
        page.get_by_role("link", name="flat").click()
        page.wait_for_load_state()
        expect(locate_used_figure(page)).to_have_text("89.6 kWh")
        assert page.evaluate(CHARTS_RENDERED) == [True, True]

        page.get_by_role("button", name="Tue").click()
        assert page.evaluate(f"[{FIRST_CHART}.scales.x.min, {FIRST_CHART}.scales.x.max]") == [
            24,
            48,
        ]
        position = page.evaluate(f"{FIRST_CHART}.getDatasetMeta(0).data[42].getCenterPoint()")
        page.locator(".week canvas").hover(position=position)
        page.wait_for_function(f"() => {FIRST_CHART}.tooltip.title?.[0] === 'Tue 9 Jan, 18:00'")
        (footer,) = page.evaluate(f"{FIRST_CHART}.tooltip.footer")
        assert footer == "2.2 kWh in all"

        page.get_by_role("link", name="Earlier").click()
        expect(locate_used_figure(page)).to_have_text("61.6 kWh")
        page.wait_for_load_state()
        page.get_by_role("combobox", name="Week").select_option(label="8 – 14 Jan 2024")
        expect(locate_used_figure(page)).to_have_text("89.6 kWh")


def test_ids_are_escaped_and_fit_a_phone_viewport_in_dark_mode(browser, server):
    with open_page(browser, server.url, **PHONE) as page:
        background = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert max(map(int, background[4:-1].split(","))) < 50
        for site, charts in ((SPECIAL_CHARACTER_ID, 2), ("..", 2), (LONG_ID, 2), ("office", 5)):
            assert page.evaluate(HORIZONTAL_OVERFLOW) == 0
            page.get_by_role("link", name=site, exact=True).click()
            expect(page.locator("h1")).to_have_text(site)
            page.wait_for_load_state()
            assert page.evaluate(CHARTS_RENDERED) == [True] * charts
            assert page.evaluate(HORIZONTAL_OVERFLOW) == 0
            assert (MARKUP_TEXT in page.inner_text("main")) == (
                site in (SPECIAL_CHARACTER_ID, "office")
            )
            page.goto(
                server.build_url("sites", rank="hvac" if site == SPECIAL_CHARACTER_ID else "")
            )


def test_the_heat_map_follows_the_selected_variable(browser, server):
    with open_page(browser, server.url) as page:
        page.goto(server.build_url("site", id="office"))
        page.get_by_role("combobox", name="Variable").select_option("ventilation")

        noon, midnight = (page.locator(".heat:visible tbody td").nth(hour) for hour in (12, 0))
        assert [cell.get_attribute("title") for cell in (noon, midnight)] == [MARKUP_TEXT, "off"]
        get_colour_script = "(cell) => getComputedStyle(cell).backgroundColor"
        assert noon.evaluate(get_colour_script) != midnight.evaluate(get_colour_script)


def test_building_page_is_legible_on_a_phone_in_dark_mode(browser, server):
    with open_page(browser, server.url, has_touch=True, **PHONE) as page:
        page.goto(server.build_url("site", id="office"))
        caption = page.locator(".trace .summary").first
        week_caption = caption.inner_text()
        page.get_by_role("button", name="Sat").tap()
        expect(caption).not_to_have_text(week_caption)

        cell = page.locator(".heat:visible tbody td").nth(24 + 23)
        cell.tap()
        output = page.locator(".heat:visible output")
        expect(output).to_have_text(f"Tue 23:00 to 00:00: {cell.get_attribute('title')}")

        assert page.locator(".network .node text").first.bounding_box()["height"] >= 12
        fills = page.locator(".network .node rect").evaluate_all(
            "(nodes) => nodes.map((node) => getComputedStyle(node).fill.match(/\\d+/g).map(Number))"
        )
        blue_excesses = [blue - red for red, _, blue in fills]
        assert min(blue_excesses) < -50 and max(blue_excesses) > 50
        assert page.evaluate(HORIZONTAL_OVERFLOW) == 0


def test_marking_an_intervention_draws_its_savings(browser, server):
    with open_page(browser, server.url, **PHONE) as page:
        page.goto(server.build_url("site", id="office"))
        page.get_by_label("First day after the change").fill("2024-01-15")
        page.get_by_label("What changed").fill(MARKUP_TEXT)
        page.get_by_role("button", name="Mark and measure").click()

        expect(page.locator("[data-figure=savings] h3")).to_contain_text(MARKUP_TEXT)
        page.wait_for_load_state()
        assert page.evaluate(CHARTS_RENDERED) == [True]
        assert page.evaluate(HORIZONTAL_OVERFLOW) == 0
        page.get_by_role("button", name="Remove").click()
        expect(page.locator("[data-figure=savings]")).to_have_count(0)


def test_a_report_works_offline_without_other_files(browser, tmp_path):
    kwh = make_household_kwh(1) + make_household_kwh(1, evening_kwh=2.2)
    times = [format_iso_utc(MONDAY_S + HOUR_S * hour) for hour in range(336)]
    table = {
        "home": ["a"] * 336 + [SPECIAL_CHARACTER_ID] * 336,
        "timestamp": times * 2,
        "mains": kwh * 2,
    }
    pl.DataFrame(table).write_csv(source := tmp_path / "homes.csv")
    arguments = ["report", str(source), "--timezone", "Europe/Berlin", "--currency", "<img>"]
    report = tmp_path / "report.html"
    report.write_bytes(CliRunner().invoke(main, [*arguments, "--price", "1"]).stdout_bytes)

    with open_page(browser, report.as_uri(), offline=True, **PHONE) as page:
        page.get_by_role("link", name=SPECIAL_CHARACTER_ID).click()
        expect(page.locator("h1:visible")).to_have_text(SPECIAL_CHARACTER_ID)
        expect(locate_used_figure(page)).to_have_text("89.6 kWh")
        page.get_by_role("link", name="Earlier").click()
        expect(locate_used_figure(page)).to_have_text("61.6 kWh")
        assert page.evaluate(CHARTS_RENDERED) == [True, True]
        assert page.evaluate(HORIZONTAL_OVERFLOW) == 0
        page.go_back()
        expect(locate_used_figure(page)).to_have_text("89.6 kWh")


def test_today_updates_itself_on_a_phone_and_leads_to_other_days(browser, tmp_path):
    entry = format_minute_home("a", "submeters.dishwasher")
    pipeline = OfflinePipeline(write_config(tmp_path, entry, top_level_keys=NIGHT_TARIFF))
    kw = {"dishwasher": make_pulses(2200, (1200, 60, 1.5), (2160, 40, 2))}
    ingest_now(pipeline, make_minute_messages(kw, range(2160)))
    get_chart = "Chart.getChart(document.querySelector('canvas'))"
    with serve_pages(pipeline.config) as server, open_page(browser, server.url, **PHONE) as page:
        page.clock.install()
        page.reload()
        expect(page.locator(".now .figure")).to_have_text("120 W")
        page.get_by_role("button", name="Now").click()
        ingest_now(pipeline, make_minute_messages(kw, range(2160, 2162)))
        page.clock.fast_forward(10_000)
        expect(page.locator(".running li").first).to_contain_text("Dishwasher since 12:00")
        assert page.evaluate(f"[{get_chart}.scales.x.min, {get_chart}.scales.x.max]") == [632, 722]
        assert page.evaluate(f"{get_chart}.scales.y.max") >= 2.12
        assert page.evaluate(HORIZONTAL_OVERFLOW) == 0

        page.evaluate("() => { window.fetch = () => Promise.reject(new TypeError()); }")
        page.clock.fast_forward(10_000)
        expect(page.locator(".now")).to_contain_text("these figures are old")

        page.get_by_label("Day", exact=True).fill("2024-01-01")
        expect(page.locator(".day-heading h2")).to_have_text("Monday 1 Jan 2024")
        expect(page.locator(".runs li", has_text="Dishwasher")).to_contain_text("20:00 – 21:00")
        assert page.evaluate(HORIZONTAL_OVERFLOW) == 0
        page.get_by_role("link", name="Week").click()
        expect(page.locator(".week-heading h2")).to_contain_text("1 – 7 Jan 2024")


def test_a_phone_filters_homes_by_a_statistic(browser, server):
    with open_page(browser, server.url, **PHONE) as page:
        page.goto(server.build_url("sites", q="flat"))
        page.get_by_label("Homes with").select_option("peak_kw")
        page.get_by_role("button", name="Apply").click()
        expect(page.locator("tbody")).to_contain_text("2.2 kW")
        assert page.evaluate(HORIZONTAL_OVERFLOW) == 0
        page.get_by_label("Rank homes by").select_option("hvac")
        page.get_by_role("button", name="Apply").click()
        expect(page.locator("tbody :text('Peak hour'):visible")).to_have_count(1)
        assert page.evaluate(HORIZONTAL_OVERFLOW) == 0
        page.get_by_label("At least").fill("2.5")
        page.get_by_role("button", name="Apply").click()
        expect(page.locator("main")).to_contain_text("No site matches")


def test_a_phone_shows_the_ranked_week_and_separate_week_labels(browser, server):
    with open_page(browser, server.url, **PHONE) as page:
        page.goto(server.build_url("sites", q="flat", rank="*", week="2024-01-01"))
        expect(page.locator("tbody :text('1 – 7 Jan 2024'):visible")).to_have_count(1)
        page.get_by_role("link", name="flat").click()
        expect(locate_used_figure(page)).to_have_text("61.6 kWh")
        page.wait_for_load_state()
        labels = page.evaluate("""() => {
          const { ctx, scales: { x } } = Chart.getChart(document.querySelector(".stretch canvas"));
          ctx.font = x.getLabelItems()[0].font.string;
          return x.ticks.filter(({ label }) => label)
            .map(({ value, label }) => [x.getPixelForValue(value), ctx.measureText(label).width]);
        }""")
        assert labels
        assert all(b[0] - a[0] > (a[1] + b[1]) / 2 + 8 for a, b in pairwise(labels))


def test_a_run_is_marked_relabelled_and_undone_on_a_phone(browser, tmp_path):
    pipeline = OfflinePipeline(write_config(tmp_path, format_minute_home(period="5m")))
    mains_kw = 0.1 + make_pulses(480, (120, 60, 2))
    ingest_now(pipeline, make_minute_messages({"mains": mains_kw}, step=5))
    with (
        serve_pages(pipeline.config, config_path=pipeline.config_path) as server,
        open_page(browser, server.url, **PHONE) as page,
    ):
        page.get_by_text("Mark when an appliance ran").click()
        form = page.locator("form[action=mark-span]")
        form.locator("select").select_option(label="Laundry")
        form.get_by_label("From").fill("02:00")
        form.get_by_label("Until").fill("03:00")
        assert page.evaluate(HORIZONTAL_OVERFLOW) <= 0
        form.get_by_role("button").click()
        run = page.locator(".runs li", has_text="Laundry confirmed")
        run.get_by_text("Change").click()
        run.locator("select").select_option(label="Dishwasher")
        assert page.evaluate(HORIZONTAL_OVERFLOW) <= 0
        run.get_by_role("button", name="Correct").click()
        expect(page.locator(".runs li", has_text="Dishwasher confirmed")).to_have_count(1)
        page.get_by_role("button", name="Undo").first.click()
        expect(run).to_have_count(1)


def test_a_home_alert_and_an_absence_on_a_phone(browser, tmp_path):
    entry = format_minute_home("a", period="1h")
    pipeline = OfflinePipeline(write_config(tmp_path, entry, top_level_keys=NIGHT_TARIFF))
    kw = make_home_kw(7)["mains"]
    kw[4 * DAY_MINUTES :] += 0.12
    ingest_now(pipeline, make_minute_messages({"mains": kw}, step=60))
    with serve_pages(pipeline.config) as server, open_page(browser, server.url, **PHONE) as page:
        expect(page.locator(".open-alerts h3")).to_contain_text("Always-on rose by 1")
        page.get_by_text("Going away?").click()
        page.get_by_label("Back", exact=True).fill("2024-01-20T18:00")
        assert page.evaluate(HORIZONTAL_OVERFLOW) == 0
        page.get_by_role("button", name="Watch my home").click()
        expect(page.locator(".absence")).to_contain_text("until Sat 20 Jan 2024, 18:00")
        page.locator(".absence button").click()
        expect(page.locator(".absence")).to_have_count(0)
        page.get_by_role("button", name="Accept as normal").click()
        expect(page.locator(".open-alerts")).to_have_count(0)


def test_the_costs_of_a_long_history_of_minutes_load_after_the_page(browser, tmp_path):
    minutes = encode_profile([0.5] * 60, 60)
    buckets = [
        bucket._replace(minutes=minutes)
        for week in (0, 10)
        for bucket in make_hourly_buckets([0.5] * 168, start_s=MONDAY_S + week * 168 * HOUR_S)
    ]
    tariffs = 'currency = "€"\n[[tariff]]\nprice = 0.5\n'
    tariffs += '[[alternative_tariff]]\nname = "Low"\nprice = 0.1'
    config = populate_store(tmp_path, {"flat": buckets}, top_level_keys=tariffs)
    with serve_pages(config) as server, browser.new_page() as page:
        assert "€84.00" not in server.get().text
        page.goto(server.url)
        expect(page.locator("table.overall tfoot")).to_contain_text("€84.00")
        expect(page.locator("table.tariffs")).to_contain_text("€16.80")
        expect(page.locator("[data-load-costs]")).to_have_count(0)
