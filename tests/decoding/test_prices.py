import json
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from loadlens.decoding.formats import PayloadError
from loadlens.decoding.prices import parse_prices
from loadlens.models.tariffs import PriceFeed

BERLIN = ZoneInfo("Europe/Berlin")
START_S = int(datetime(2025, 3, 3, tzinfo=BERLIN).timestamp())
LOCAL = ["2025-03-03T00:00:00+01:00", "2025-03-03T01:00:00+01:00", "2025-03-03T02:00:00+01:00"]
UTC = ["2025-03-02T23:00:00Z", "2025-03-03T00:00:00Z", "2025-03-03T01:00:00Z"]
PRICES = list(enumerate([0.125, -0.02]))
TIBBER_ENTRIES = [{"total": price, "energy": 0.01, "startsAt": LOCAL[i]} for i, price in PRICES]
TIBBER_INFO = {"current": TIBBER_ENTRIES[0], "today": TIBBER_ENTRIES, "tomorrow": []}
NORD_POOL = {
    "deliveryDateCET": "2025-03-03",
    "multiAreaEntries": [
        {"deliveryStart": UTC[i], "deliveryEnd": UTC[i + 1], "entryPerArea": {"NO1": 1e3 * price}}
        for i, price in PRICES
    ],
    "blockPriceAggregates": [{"deliveryStart": UTC[0], "deliveryEnd": UTC[2], "price": 99}],
}
PAYLOADS = {
    "tibber": {
        "data": {"viewer": {"homes": [{"currentSubscription": {"priceInfo": TIBBER_INFO}}]}}
    },
    "awattar": {
        "object": "list",
        "data": [
            {
                "start_timestamp": (START_S + 3600 * i) * 1000,
                "end_timestamp": (START_S + 3600 * i + 3600) * 1000,
                "marketprice": 1e3 * price,
                "unit": "Eur/MWh",
            }
            for i, price in PRICES
        ],
    },
    "nord pool": NORD_POOL,
    "nord pool action": {
        "SE3": [{"start": UTC[i], "end": UTC[i + 1], "price": 1e3 * price} for i, price in PRICES]
    },
    "nord pool sensor": {
        "unit": "kWh",
        "price_in_cents": True,
        "today": [12.5, -2],
        "raw_today": [
            {"start": LOCAL[i], "end": LOCAL[i + 1], "value": 100 * price} for i, price in PRICES
        ],
        "raw_tomorrow": [{"start": LOCAL[2], "end": "2025-03-03T03:00+01:00", "value": None}],
    },
    "octopus": {
        "count": 2,
        "results": [
            {
                "value_exc_vat": 1,
                "value_inc_vat": 100 * price,
                "valid_from": UTC[i],
                "valid_to": UTC[i + 1],
                "payment_method": None,
            }
            for i, price in reversed(PRICES)
        ],
    },
    "octopus event": {
        "rates": [
            {"start": UTC[i], "end": UTC[i + 1], "value_inc_vat": price} for i, price in PRICES
        ]
    },
    "energy charts": {
        "unix_seconds": [START_S, START_S + 3600],
        "price": [125, -20],
        "unit": "EUR / MWh",
    },
    "csv": "timestamp_utc,eur_per_mwh\n2025-03-02T23:00Z,125\n2025-03-03T00:00Z,-20\n",
    "csv in utc": "time (UTC),price\n2025-03-02 23:00,0.125\n2025-03-03 00:00,-0.02\n",
    "csv without header": f"{LOCAL[0]},0.125\n{LOCAL[1]},-0.02\n",
    "csv in cents": "\ufeffDatum;Uhrzeit;ct/kWh\r\n03.03.2025;00:00;12,5\r\n03.03.2025;01:00;-2",
    "smard": (
        "Datum von;Datum bis;Deutschland/Luxemburg [€/MWh]\n"
        "03.03.2025 00:00;03.03.2025 01:00;125,00\n03.03.2025 01:00;03.03.2025 02:00;-20,00\n"
    ),
    "entso-e": (
        '"MTU (CET/CEST)","Day-ahead Price [EUR/MWh]","Currency"\n'
        '"03.03.2025 00:00 - 03.03.2025 01:00","125.00","EUR"\n'
        '"03.03.2025 01:00 - 03.03.2025 02:00","-20.00","EUR"\n'
    ),
}


def look_up_prices(content, times_s, received_s=None, **feed_keys):
    feed = PriceFeed(topic="prices", **feed_keys)
    payload = content if isinstance(content, str) else json.dumps(content)
    series = parse_prices(payload.encode(), feed, BERLIN, received_s)
    return series.look_up_prices(feed, np.array(times_s)).tolist()


@pytest.mark.parametrize("name", PAYLOADS)
def test_each_format_gives_the_same_prices(name):
    prices = look_up_prices(PAYLOADS[name], START_S + np.array([-1, 0, 3599, 3600, 7199, 7200]))
    assert prices == pytest.approx([np.nan, 0.125, 0.125, -0.02, -0.02, np.nan], nan_ok=True)


def test_value_unit_and_factor_override_the_detection():
    prices = look_up_prices(TIBBER_INFO, [START_S], value="energy", unit="per_mwh", factor=1.25)
    assert prices == pytest.approx([0.01 / 1000 * 1.25])


def test_several_bidding_zones_require_a_choice():
    entry = {"deliveryStart": UTC[0], "deliveryEnd": UTC[1], "entryPerArea": {"NO1": 10, "NO2": 20}}
    assert look_up_prices([entry], [START_S], value="NO2") == [0.02]
    with pytest.raises(PayloadError, match=r"set `value`.*NO1.*NO2"):
        look_up_prices([entry], [START_S])


def test_a_gap_has_no_price_and_the_resolution_may_change():
    offsets_s = [0, 3600, 7200, 18000, 21600, 22500, 23400]
    table = "time,price\n" + "\n".join(f"{START_S + offset_s},1" for offset_s in offsets_s)
    prices = look_up_prices(table, START_S + np.array([10799, 10800, 21599, 24299, 24300]))
    assert prices == pytest.approx([1, np.nan, 1, 1, np.nan], nan_ok=True)


@pytest.mark.parametrize("step_minutes", [15, 60])
def test_a_repeated_local_hour_keeps_both_prices(step_minutes):
    first_s = int(datetime(2025, 10, 26, tzinfo=BERLIN).timestamp())
    times_s = first_s + 60 * np.arange(0, 300, step_minutes)

    def format_time(time_s):
        return f"{datetime.fromtimestamp(time_s, BERLIN):%d.%m.%Y %H:%M}"

    rows = [
        f"{format_time(time_s)};{format_time(time_s + 60 * step_minutes)};{index}"
        for index, time_s in enumerate(times_s.tolist())
    ]
    prices = look_up_prices("\n".join(["from;to;price", *rows]), times_s + 60 * step_minutes - 1)
    assert prices == list(range(len(times_s)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "not valid JSON"),
        ("[" * 10_000, "not valid JSON"),
        ('{"today": [0.1, 0.2]}', "start time and a price"),
        ('[{"start": "soon", "price": 1}]', "'soon' is not ISO 8601"),
        ('[{"start": 1e9, "price": "inf"}]', "not a number"),
        ("time,a,b\n2025-01-01,1,2", r"one of \['a', 'b'\]"),
        (",\n,", "is not ISO 8601"),
        ("", "start time and a price"),
    ],
)
def test_invalid_content_is_explained(content, message):
    with pytest.raises(PayloadError, match=message):
        look_up_prices(content, [START_S])
