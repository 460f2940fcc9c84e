from datetime import UTC

import numpy as np
import pytest

from loadlens.models.prices import SitePrices
from loadlens.models.tariffs import Pricing

NIGHT = {"from": "23:30", "to": "06:00", "price": 0.1}
WINTER_PEAK = {"from": "17:00", "to": "19:00", "days": ["mon"], "months": [1], "price": 0.6}
FRIDAY_NIGHT = {"from": "22:00", "to": "02:00", "days": ["fri"], "price": 0.0}
TARIFFS = [
    {"start": "2024-01-01", "price": 0.3, "periods": [FRIDAY_NIGHT, NIGHT, WINTER_PEAK]},
    {"start": "2023-06-01", "price": 0.25, "export_price": 0.08},
]


@pytest.mark.parametrize(
    ("local_hour", "import_price", "export_price"),
    [
        ("2023-05-31T23", np.nan, np.nan),
        ("2023-12-31T23", 0.25, 0.08),
        ("2024-01-01T00", 0.1, 0),
        ("2024-01-01T06", 0.3, 0),
        ("2024-01-01T17", 0.6, 0),
        ("2024-01-01T23", 0.2, 0),
        ("2024-01-02T17", 0.3, 0),
        ("2024-02-05T17", 0.3, 0),
        ("2024-01-05T01", 0.1, 0),
        ("2024-01-06T01", 0.0, 0),
    ],
)
def test_hourly_prices_follow_start_dates_and_periods(local_hour, import_price, export_price):
    pricing = Pricing.model_validate_json(Pricing(tariffs=TARIFFS).model_dump_json())
    local_s = np.array([local_hour], "datetime64[s]").astype(np.int64)
    prices = SitePrices(pricing, UTC)
    assert [
        *prices.compute_import_prices(local_s, 3600),
        *prices.compute_export_prices(local_s, 3600),
    ] == pytest.approx([import_price, export_price], nan_ok=True)
