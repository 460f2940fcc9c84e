import re

import numpy as np
import pytest

from loadlens.models.readings import WEEK_S
from loadlens.store import database, sites
from loadlens.store.home_costs import read_minute_prices
from tests.support.installation import HOUR_S, MONDAY_S, read_stored_points
from tests.support.pages import make_hourly_buckets, make_household_kwh, populate_store, serve_pages

TARIFFS = """
currency = "€"
[[tariff]]
price = 0.4
periods = [{ from = "00:00", to = "06:00", price = 0.08 }]
standing_charge_per_day = 0.5
demand_charges = [{ price_per_kw = 2 }]
[[alternative_tariff]]
name = "<b>Flat"
price = 0.2
[[alternative_tariff]]
name = "Spot"
dynamic = { topic = "prices" }
"""
HOURS_OF_DAY = np.arange(3 * 168) % 24
LOAD_KWH = np.array(make_household_kwh(3))


def make_battery_home(efficiency):
    """Charge from 00:00 to 06:00 what the rest of the day uses."""
    day_kwh = LOAD_KWH[6:24].sum()
    battery_kwh = np.where(HOURS_OF_DAY < 6, day_kwh / 6 / efficiency, -LOAD_KWH)
    return make_hourly_buckets(LOAD_KWH + battery_kwh) + make_hourly_buckets(battery_kwh, "battery")


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    rng = np.random.default_rng(0)
    heating_kwh = rng.uniform(0.6, 1.6, 168)
    open_month = make_hourly_buckets(LOAD_KWH[:240])
    open_month[42] = open_month[42]._replace(peak_kw=3.0)
    solar_kwh = np.where((HOURS_OF_DAY >= 10) & (HOURS_OF_DAY < 14), 2.1, 0)
    homes = {
        "battery": make_battery_home(1),
        "lossy": make_battery_home(0.8),
        "solar battery": make_hourly_buckets(LOAD_KWH * 0)
        + make_hourly_buckets(solar_kwh * 8.8 / 8.4, "solar")
        + make_hourly_buckets(solar_kwh * 8.8 / 8.4 - LOAD_KWH, "battery"),
        "open": open_month,
        "rise": make_hourly_buckets(LOAD_KWH + 0.12 * (np.arange(504) >= 336)),
        "late rise": make_hourly_buckets(LOAD_KWH + 0.12 * (np.arange(504) >= 420)),
        "heated": make_hourly_buckets(LOAD_KWH + np.concatenate([np.zeros(336), heating_kwh])),
        "winter": make_hourly_buckets(LOAD_KWH[:168] + heating_kwh),
        "heat meter": make_hourly_buckets(LOAD_KWH[:168] + heating_kwh)
        + make_hourly_buckets(heating_kwh, "heat_pump"),
        "no mains": make_hourly_buckets(LOAD_KWH[:168])
        + make_hourly_buckets([5.0] * 168, "temperature", MONDAY_S + WEEK_S),
    }
    return populate_store(tmp_path_factory.mktemp("homes"), homes, top_level_keys=TARIFFS)


@pytest.fixture(scope="module")
def server(config):
    with serve_pages(config) as server:
        yield server


def test_every_appliance_pays_what_charging_the_battery_cost(config):
    points = read_stored_points(config.state_dir, "appliance_energy")
    for home, price in (("battery", 0.08), ("lossy", 0.1), ("solar battery", 0)):
        prices = [
            fields["cost"] / fields["kwh"]
            for (site_id, _, time_s), fields in points.items()
            if site_id == home
            and fields["kwh"]
            and (time_s - MONDAY_S) // HOUR_S in range(342, 360)
        ]
        assert prices
        assert prices == pytest.approx([price] * len(prices))
    week = read_stored_points(config.state_dir, "home_week")["battery", MONDAY_S]
    assert week["always_on_yearly_cost"] == pytest.approx(0.2 * 8766 * 0.08)


def test_a_run_is_cheapest_at_night(config):
    with database.open_store_read_only(config.state_dir) as db:
        site = sites.get_site_by_id(db, "open")
        prices = read_minute_prices(
            db, site, MONDAY_S + WEEK_S - 12 * HOUR_S, MONDAY_S + 2 * WEEK_S
        )
    kw = np.full(60, 2.0)
    assert prices.compute_cost(MONDAY_S + WEEK_S - 1800, kw) == pytest.approx(0.4 + 0.08)
    assert prices.find_cheapest_start(kw) == (MONDAY_S + WEEK_S, pytest.approx(0.16))


def test_the_bill_so_far_and_its_forecast(server):
    page = server.get("site", id="open", week="2024-01-08")

    day_cost = 6 * 0.2 * 0.08 + 7.6 * 0.4 + 0.5
    assert page.get_figure("bill") == f"So far €{10 * day_cost + 2 * 3:.2f}"
    assert page.get_figure("bill-forecast").endswith(f"€{31 * day_cost + 2 * 3:.0f}")
    assert "Standing charge €5.00 Charge for peak power €6.00" in page.text


def test_tariffs_are_compared_on_the_history(server):
    page = server.get("site", id="open", week="2024-01-08")

    assert page.get_rows("tariffs") == [
        ["<b>Flat", "€17.60", "€0.00", "€17.60", "−€24.76"],
        ["What you paid", "€31.36", "€11.00", "€42.36", ""],
    ]
    assert "No prices are known in this period for Spot" in page.text


@pytest.mark.parametrize("home", ["rise", "late rise"])
def test_a_constant_added_load_is_a_rise_of_always_on(server, home):
    text = server.get("site", id=home, week="2024-01-15").text

    assert "Always-on rose by 120 W" in text
    assert "rise is in" not in text
    # The open alert appears on every week's page, so only the week's own advice differs.
    assert server.get("site", id=home, week="2024-01-08").text.count("rose by") < text.count(
        "rose by"
    )


def test_heating_is_not_always_on(server):
    heated, winter, metered = (
        server.get("site", id=home, week="2024-01-15")
        for home in ("heated", "winter", "heat meter")
    )

    assert heated.get_figure("always-on").startswith("Always on 200 W")
    assert metered.get_figure("always-on").startswith("Always on 200 W")
    assert winter.get_figure("always-on").startswith("Always on – Heating or cooling")
    assert re.search(r"Look at heating.* about \d+ W more", heated.text)
    assert "rose by" not in heated.text
    assert "routers" not in winter.text


def test_a_week_without_known_use_has_no_cost(server):
    page = server.get("site", id="no mains", week="2024-01-08")

    assert page.get_figure("cost").endswith("– No use is known in this week")


def test_cached_costs_follow_amended_readings_and_prices(tmp_path):
    tariffs = (
        '[[tariff]]\ndynamic = {file = "p.csv"}\n[[alternative_tariff]]\nname = "B"\nprice = 1\n'
    )
    for kwh, price in ((1.0, 0.5), (1.0, 0.25), (2.0, 0.25)):
        (tmp_path / "p.csv").write_text(f"start,end,price\n2024-01-01,2024-02-01,{price}\n")
        homes = {"a": make_hourly_buckets([kwh] * 48)}
        with serve_pages(populate_store(tmp_path, homes, top_level_keys=tariffs)) as server:
            page = server.get("site", id="a", week="2024-01-01")

        assert page.get_rows("breakdown")[-1][2] == f"{48 * kwh * price:.2f}"
        assert page.get_rows("tariffs")[0][3] == f"{48 * kwh * price:.2f}"
