from datetime import UTC, datetime

import pytest

from loadlens.web.formatting import format_date_range, format_money, format_quantity, format_signed


@pytest.mark.parametrize(
    ("value", "currency", "text"),
    [
        (1234.5, "£", "£1,234.50"),
        (-2, "$", "−$2.00"),
        (-0.001, "$", "$0.00"),
        (2, "EUR", "2.00 EUR"),
        (2, "", "2.00"),
        (None, "£", "–"),
    ],
)
def test_the_currency_precedes_or_follows_the_amount(value, currency, text):
    assert format_money(value, currency).split() == text.split()


def test_quantities_keep_their_significant_digits():
    assert [format_quantity(value) for value in (0.00507, -3.456, 12345.6)] == [
        "0.00507",
        "−3.46",
        "12,346",
    ]
    assert [format_signed(value) for value in (0.04, -0.04, 1.26)] == ["0.0", "0.0", "+1.3"]


def test_a_date_range_across_years_includes_both_years():
    start_s = int(datetime(2024, 12, 30, tzinfo=UTC).timestamp())

    assert format_date_range(start_s, start_s + 7 * 86400, UTC) == "30 Dec 2024 – 5 Jan 2025"
