from datetime import datetime
from math import inf
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from loadlens.models.bill_forecast import forecast_bill_total
from loadlens.models.bills import compute_bill, compute_excess_cost
from loadlens.models.prices import SitePrices
from loadlens.models.tariffs import Pricing

BERLIN = ZoneInfo("Europe/Berlin")
MARCH_S, APRIL_S = (int(datetime(2025, month, 1, tzinfo=BERLIN).timestamp()) for month in (3, 4))
QUARTERS_S = np.arange(MARCH_S, APRIL_S, 900)  # 743 hours, since daylight saving time starts


def make_prices(*tariffs):
    return SitePrices(Pricing(tariffs=tariffs), BERLIN)


def make_kwh():
    """Return 4 kW, with 20 kW on the 1st at 03:00, and 12 kW on the 4th at 12:00."""
    kwh = np.ones(len(QUARTERS_S))
    kwh[12], kwh[3 * 96 + 48] = 5, 3
    return kwh


def test_a_bill_has_energy_export_and_standing_charges():
    charges = {"standing_charge_per_day": 0.5, "standing_charge_per_month": 9}
    prices = make_prices({"price": 0.3, "export_price": 0.1, **charges})
    kwh = np.ones(len(QUARTERS_S))
    bill = compute_bill(prices, QUARTERS_S, 900, kwh, kwh / 2)
    assert bill == pytest.approx((743 * 4 * 0.3, 743 * 2 * 0.1, 31 * 0.5 + 9, 0, 0))
    assert compute_bill(prices, QUARTERS_S[:48], 900, kwh[:48]).standing == pytest.approx(
        (0.5 + 9 / 31) / 2
    )
    assert compute_bill(prices, QUARTERS_S, 900, kwh * np.nan) is None


@pytest.mark.parametrize(
    ("keys", "billed_kw"),
    [
        ({}, 20),
        ({"minutes": 60}, 8),
        ({"peak_count": 3}, (20 + 12 + 4) / 3),
        ({"from": "07:00", "to": "19:00"}, 12),
        ({"days": ["sun"]}, 4),
        ({"months": [1]}, 0),
        ({"min_kw": 25}, 25),
    ],
)
def test_a_demand_charge_bills_the_peak_in_its_window(keys, billed_kw):
    prices = make_prices({"price": 0, "demand_charges": [{"price_per_kw": 10, **keys}]})
    assert compute_bill(prices, QUARTERS_S, 900, make_kwh()).total == pytest.approx(10 * billed_kw)


def test_a_tariff_that_starts_within_a_month_charges_its_share():
    charges = {"standing_charge_per_month": 31, "demand_charges": [{"price_per_kw": 31}]}
    prices = make_prices({"start": "2025-03-04", "price": 1, **charges})
    bill = compute_bill(prices, QUARTERS_S, 900, make_kwh())
    assert (bill.standing, bill.demand, bill.unpriced_kwh) == pytest.approx((28, 28 * 12, 292))


@pytest.mark.parametrize(("other_peak_kw", "excess_kw"), [(0, 16), (15, 5), (30, 0), (inf, 0)])
def test_an_excess_pays_demand_only_above_the_other_peak(other_peak_kw, excess_kw):
    prices = make_prices({"price": 0.5, "demand_charges": [{"price_per_kw": 10}]})
    cost = compute_excess_cost(
        prices, QUARTERS_S[:96], 900, make_kwh()[:96], np.ones(96), other_peak_kw
    )
    assert cost == pytest.approx(4 * 0.5 + 10 * excess_kw)


def test_the_forecast_of_a_weekly_pattern_is_the_final_bill():
    night = {"from": "22:00", "to": "06:00", "price": -0.05}
    prices = make_prices(
        {"price": 0.3, "export_price": 0.1, "periods": [night], "standing_charge_per_day": 1},
        {"start": "2025-03-20", "price": 0.5, "demand_charges": [{"price_per_kw": 10}]},
    )
    slots = prices.convert_to_local_s(QUARTERS_S) // 900 % 672
    import_kwh, export_kwh = np.random.default_rng(0).random((2, 672))[:, slots]
    known_kwh = np.where(np.arange(len(slots)) < 10 * 96, import_kwh, np.nan)

    def forecast_total(kwh):
        return forecast_bill_total(prices, QUARTERS_S, 900, MARCH_S, kwh, export_kwh, kwh)

    expected = compute_bill(prices, QUARTERS_S, 900, import_kwh, export_kwh).total
    assert forecast_total(known_kwh) == pytest.approx(expected)
    known_kwh[96:] = np.nan
    assert forecast_total(known_kwh) is None
