import pytest

from loadlens.models.categories import get_category_title
from loadlens.models.readings import WEEK_S
from loadlens.pipeline.history_importer import open_history_importer
from loadlens.store import appliances, database, sites
from tests.support.installation import HOUR_S, MONDAY_S
from tests.support.pages import (
    TARIFF_CONFIG,
    make_hourly_buckets,
    make_household_kwh,
    populate_store,
    serve_pages,
)

AUTUMN_MONDAY_S = MONDAY_S + 42 * WEEK_S - HOUR_S  # 2024-10-21, a week of 169 hours
DISHWASHER_KWH = [1.0 if hour % 24 == 19 else 0.0 for hour in range(336)]


def make_hours_with_gaps():
    hours = make_hourly_buckets(
        make_household_kwh(2)[:178] + [None] * 10 + make_household_kwh(2)[188:]
    )
    hours[170] = hours[170]._replace(value=0.1, coverage=0.5)
    hours[171:174] = [hour._replace(estimated=True) for hour in hours[171:174]]
    return hours


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    increasing = make_hourly_buckets(make_household_kwh(2) + make_household_kwh(1, evening_kwh=2.2))
    increasing[42], increasing[400] = (
        increasing[42]._replace(peak_kw=3.456),
        increasing[400]._replace(peak_kw=2),
    )
    solar_kwh = [2.0 if hour % 24 == 12 else 0.0 for hour in range(168)]
    homes = {
        "increasing": increasing,
        "open": make_hourly_buckets(make_household_kwh(1) + make_household_kwh(1)[:72]),
        "recent": make_hourly_buckets(make_household_kwh(1) + make_household_kwh(1)[:5]),
        "gaps": make_hours_with_gaps(),
        "plug": make_hourly_buckets(make_household_kwh(2))
        + make_hourly_buckets(DISHWASHER_KWH, "dishwasher"),
        "new plug": make_hourly_buckets(make_household_kwh(2))
        + make_hourly_buckets([None] * 168 + DISHWASHER_KWH[:168], "dishwasher"),
        "solar": make_hourly_buckets([0.0 if kwh else 0.5 for kwh in solar_kwh])
        + make_hourly_buckets(solar_kwh, "solar")
        + make_hourly_buckets([kwh * 0.75 for kwh in solar_kwh], "export"),
        "autumn": make_hourly_buckets([1.0] * 169, start_s=AUTUMN_MONDAY_S),
    }
    return populate_store(tmp_path_factory.mktemp("homes"), homes)


@pytest.fixture(scope="module")
def server(config):
    with serve_pages(config) as server:
        yield server


def index_rows(page, table="breakdown"):
    return {row[0].split()[0]: row for row in page.get_rows(table)}


def test_a_week_shows_its_energy_cost_change_always_on_load_and_peak(server):
    page = server.get("site", id="increasing")

    assert page.get_figure("used") == (
        "Used 89.6 kWh 45% more than in the same hours of the 2 weeks before"
    )
    assert page.get_figure("cost") == "Cost €22.40 Without standing charges"
    assert page.get_figure("always-on") == "Always on 200 W 1,753 kWh or €438 a year"
    assert page.get_figure("peak").startswith("Peak in January 3.46 kW")
    assert page.get_figure("peak").endswith("Tue 2 Jan 2024, 18:00")
    assert index_rows(page)["Total"] == ["Total", "89.6", "€22.40", "+28.0"]
    assert index_rows(page, "overall")["Total"] == ["Total", "213", "€53.20"]
    assert "Every 10 W less saves 88 kWh or €21.91 a year" in page.text


def test_the_breakdown_shows_the_stored_totals_and_intervals(server, config):
    with database.open_store_read_only(config.state_dir) as db:
        key = sites.get_site_by_id(db, "increasing").key
        totals = appliances.read_weekly_totals(db, key, MONDAY_S, MONDAY_S + 1)[MONDAY_S]

    page = server.get("site", id="increasing", week="2024-01-01")

    rows = index_rows(page)
    for category, (kwh, low, high) in totals.items():
        if not kwh:  # an appliance that did not run has no cost range
            continue
        _, energy, cost = rows[get_category_title(category).split()[0]]
        assert energy == f"{kwh:.1f} {low:.1f} – {high:.1f}"
        assert cost == f"€{kwh / 4:.2f} {low / 4:.2f} – {high / 4:.2f}"
    hours = zip(*(series["values"] for series in page.get_charts()[0]["series"]), strict=True)
    assert [sum(hour) for hour in hours] == pytest.approx(make_household_kwh(1), abs=0.005)
    assert page.get_rows("daily")[-1] == ["Total", *["8.8"] * 7]


@pytest.mark.parametrize(
    ("requested_date", "expected_range"),
    [("2024-01-14", "8 – 14 Jan"), ("0001-01-01", "1 – 7 Jan"), ("9999-12-31", "15 – 21 Jan")],
)
def test_any_date_resolves_to_the_nearest_week(server, requested_date, expected_range):
    assert (
        server.get("site", id="increasing", week=requested_date).find_elements("h2")[0].text
        == f"{expected_range} 2024"
    )


def test_the_open_week_is_live_and_compared_over_the_same_hours(server):
    page = server.get("site", id="open")

    assert page.get_figure("used").startswith("Used so far 26.4 kWh The same as")
    assert "live estimates" in page.text
    assert "when the week ends, on Mon 15 Jan 2024, 00:00" in page.text
    assert page.get_charts()[0]["quality"] == "m" * 72 + "-" * 96
    energies = [float(row[1]) for row in page.get_rows("breakdown")[:-1]]
    assert sum(energies) == pytest.approx(26.4, abs=0.4)


def test_the_default_is_the_previous_week_for_the_first_two_days(server):
    page = server.get("site", id="recent")

    assert page.find_elements("h2")[0].text == "1 – 7 Jan 2024"
    assert page.find_elements("a", 'rel="next"')[0].text.startswith("Week so far")
    recent_page = server.get("site", id="recent", week="2024-01-08")
    assert "Needs 24 fully measured hours" in recent_page.get_figure("always-on")
    assert "Needs a reading at least every 15 minutes" in recent_page.get_figure("peak")


def test_missing_hours_are_not_zero_and_do_not_count_as_a_saving(server):
    page = server.get("site", id="gaps")

    chart = page.get_charts()[0]
    assert chart["quality"] == "mmpeee" + "m" * 4 + "x" * 10 + "m" * 148
    assert {series["values"][10] for series in chart["series"]} == {None}
    assert page.get_figure("used").startswith("Used 57.5 kWh The same as")
    assert "154 h measured 3 h estimated over a gap 1 h partly measured 10 h missing" in page.text


def test_a_submeter_is_shown_as_measured_and_without_a_range(server):
    rows = index_rows(server.get("site", id="plug"))

    assert rows["Dishwasher"] == ["Dishwasher 11% measured", "7.0", "€1.75", "0.0"]
    assert "measured" not in rows["Laundry"][0]


def test_a_new_submeter_is_not_compared_with_the_estimates_before_it(server):
    assert index_rows(server.get("site", id="new plug"))["Dishwasher"][3] == "–"


def test_a_solar_home_shows_total_load_and_net_import_cost(server):
    page = server.get("site", id="solar")

    assert page.get_figure("used").startswith("Used 84.0 kWh")
    assert page.get_figure("cost").endswith("€20.12 bought, less €1.05 for export")
    assert "Bought 80.5 kWh Generated 14.0 kWh Exported 10.5 kWh" in page.text


def test_sunday_has_25_hours_at_the_end_of_daylight_saving_time(server):
    page = server.get("site", id="autumn")

    assert page.get_rows("daily")[-1] == ["Total", *["24.0"] * 6, "25.0"]
    assert page.get_charts()[0]["axis"]["shiftAt"] == 6 * 24 + 3


def test_the_load_shift_saving_follows_the_tariff(tmp_path):
    night_tariff = TARIFF_CONFIG + 'periods = [{from = "00:00", to = "06:00", price = 0.05}]'
    sites = '[[home]]\nid = "a"\nabsent = ["ev", "laundry", "water_heating"]\n'
    sites += 'mains = {topic = "a", kind = "register", unit = "kWh"}'
    home = make_hourly_buckets(make_household_kwh(2)) + make_hourly_buckets(
        DISHWASHER_KWH, "dishwasher"
    )
    with serve_pages(
        populate_store(tmp_path, {"a": home}, sites=sites, top_level_keys=night_tariff)
    ) as server:
        page = server.get()

    assert "Dishwasher: run at the lowest price, this would have cost an estimated €1.40" in (
        page.text
    )
    assert "Car charging" not in page.text


def test_no_cost_is_shown_without_a_tariff(tmp_path):
    with serve_pages(
        populate_store(
            tmp_path, {"a": make_hourly_buckets(make_household_kwh(2))}, top_level_keys=""
        )
    ) as server:
        page = server.get()

    assert page.get_figure("cost").startswith("Cost – Add a [[tariff]]")
    assert page.get_figure("always-on") == "Always on 200 W 1,753 kWh a year"
    assert index_rows(page)["Total"] == ["Total", "61.6", "0.0"]


def test_hours_without_estimates_are_shown_as_unallocated(tmp_path):
    config = populate_store(tmp_path, {"a": make_hourly_buckets([1.0] * 10)})
    with open_history_importer(config) as history:
        history.add_hours("a", make_hourly_buckets([None] * 10 + [2.0]))
    with serve_pages(config) as server:
        rows = index_rows(server.get())

    assert (rows["Not"][1], rows["Total"][1]) == ("2.0", "12.0")
