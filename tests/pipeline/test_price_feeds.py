import json

import numpy as np
import pytest

from loadlens.pipeline.price_feeds import PriceFeedLoader, check_price_file
from loadlens.sinks.home_assistant.totals import TotalsTracker
from loadlens.store import sites
from loadlens.store.prices import read_site_prices
from tests.support.installation import (
    FLEET_CONFIG,
    HOUR_S,
    MONDAY_S,
    NOW_S,
    DaemonProcess,
    OfflinePipeline,
    flush_outbox,
    make_constant_load_messages,
    make_reading_message,
    publish_messages,
    read_influxdb_points,
    read_stored_points,
    write_config,
)
from tests.support.waiting import wait_until

TOPIC_TARIFF = '[[tariff]]\nprice = 0.1\ndynamic = { topic = "homes/prices/mains", factor = 2 }\n'
FILE_TARIFF = '[[tariff]]\ndynamic = { file = "prices.csv" }\n'


def make_price_message(*prices, start_s=MONDAY_S, step_s=HOUR_S):
    entries = [
        {"start": start_s + index * step_s, "end": start_s + (index + 1) * step_s, "price": price}
        for index, price in enumerate(prices)
    ]
    return "homes/prices/mains", json.dumps(entries).encode()


def list_costs(points):
    return [fields.get("cost") for _, fields in sorted(points.items())]


def test_late_and_corrected_prices_reach_influxdb(tmp_path, influxdb):
    pipeline = OfflinePipeline(
        write_config(tmp_path, TOPIC_TARIFF + FLEET_CONFIG, influxdb=influxdb)
    )
    pipeline.ingest_messages([make_price_message(0.1), *make_constant_load_messages("a", 3)])
    flush_outbox(pipeline)
    assert list_costs(read_influxdb_points(influxdb, "energy_hourly")) == pytest.approx(
        [0.3, None, None]
    )

    pipeline.ingest_messages([make_price_message(0.1, -0.2, 0)])
    pipeline.ingest_messages([make_price_message(0.5, start_s=MONDAY_S + 900, step_s=900)])
    flush_outbox(pipeline)
    assert list_costs(read_influxdb_points(influxdb, "energy_hourly")) == pytest.approx(
        [0.5, -0.3, 0.1]
    )
    live_costs = list_costs(read_influxdb_points(influxdb, "appliance_energy_live"))
    assert sum(live_costs) == pytest.approx(0.3)
    assert [site.id for site in sites.list_sites(pipeline.db)] == ["a"]


def test_a_bare_number_applies_until_the_next_and_invalid_prices_are_counted(tmp_path):
    pipeline = OfflinePipeline(write_config(tmp_path, TOPIC_TARIFF + FLEET_CONFIG))
    pipeline.ingest_messages([("homes/prices/mains", b"0.2"), *make_constant_load_messages("a", 1)])
    for payload in (b"-0.3", b"cheap"):
        pipeline.ingest_messages([("homes/prices/mains", payload)], after_s=HOUR_S)

    prices = read_site_prices(pipeline.db, sites.get_site_by_id(pipeline.db, "a"))
    times_s = int(NOW_S) + HOUR_S * np.array([-1, 0, 1, 2, 30])
    assert prices.compute_import_prices(times_s) == pytest.approx(
        [np.nan, 0.5, -0.5, -0.5, np.nan], nan_ok=True
    )
    assert pipeline.count_rejections_by_reason("") == {"bad_prices": 1}


def test_a_replaced_file_adds_to_the_stored_prices(tmp_path):
    pipeline = OfflinePipeline(write_config(tmp_path, FILE_TARIFF + FLEET_CONFIG))
    pipeline.ingest_messages(make_constant_load_messages("a", 2))
    loader = PriceFeedLoader(pipeline.db, pipeline.config)
    assert "No such file" in loader.load_files()[0]

    for row in (f"{MONDAY_S},0.25", f"{MONDAY_S + HOUR_S},0.5"):
        (tmp_path / "prices.csv").write_text(f"time,price\n{row}\n")
        assert loader.load_files() == []

    assert list_costs(pipeline.read_points("energy_hourly")) == [0.25, 0.5]
    [(feed, zone)] = pipeline.config.price_feed_zones.items()
    assert check_price_file(feed, zone).endswith("2024, 02:00, with a mean of 0.5 per kWh")


def test_the_daemon_loads_a_topic_and_a_file(tmp_path, mosquitto):
    tariffs = TOPIC_TARIFF + FILE_TARIFF + "start = 2024-01-02\n"
    (tmp_path / "prices.csv").write_text(f"time,ct/kWh\n{MONDAY_S + 24 * HOUR_S},25\n")
    with DaemonProcess(write_config(tmp_path, tariffs + FLEET_CONFIG, broker=mosquitto)) as daemon:
        daemon.wait_for_event("ready")
        publish_messages(
            mosquitto, [make_price_message(0.2), *make_constant_load_messages("a", 25)]
        )
        wait_until(
            lambda: (
                list_costs(read_stored_points(daemon.state_dir, "energy_hourly"))
                == pytest.approx([0.5, *[None] * 23, 0.25])
            ),
            "the costs",
        )


def test_negative_prices_lower_the_cost_totals_of_home_assistant(tmp_path):
    pipeline = OfflinePipeline(write_config(tmp_path, TOPIC_TARIFF + FLEET_CONFIG))
    pipeline.ingest_messages([make_price_message(0.1, -0.3, 0.2)])
    tracker, costs = TotalsTracker(pipeline.db, amend_days=35), []
    for hour_count in (1, 2, 2, 3):
        pipeline.ingest_messages(make_constant_load_messages("a", hour_count))
        pipeline.run_pending_jobs()
        site = sites.get_site_by_id(pipeline.db, "a")
        totals = tracker.compute_totals(site, MONDAY_S, None)
        tracker.commit_totals({site.key: totals})
        costs.append(sum(totals.published.cost.values()))

    assert costs == pytest.approx([0.3, -0.2, -0.2, 0.3], abs=0.001)


@pytest.mark.parametrize("step_s", [60, 300, 900, 1800])
def test_energy_is_priced_at_the_resolution_of_its_readings(tmp_path, step_s):
    tariff = '[[tariff]]\nprice = 0.4\nperiods = [{ from = "22:30", to = "06:00", price = 0.2 }]\n'
    submeter = "submeters.wallbox = " + FLEET_CONFIG.split("mains = ")[1].replace("mains", "ev")
    pipeline = OfflinePipeline(write_config(tmp_path, tariff + FLEET_CONFIG + submeter))
    hours = np.arange(20, 24, step_s / HOUR_S)
    ev_kwh = np.interp(hours, [22.5, 23], [0, 6])
    registers_kwh = {"ev": ev_kwh, "mains": ev_kwh + np.interp(hours, [22, 22.5], [0, 1])}
    pipeline.ingest_messages(
        make_reading_message("a", MONDAY_S + round(hour * HOUR_S), 100 + float(kwh[index]), channel)
        for index, hour in enumerate(hours.tolist())
        for channel, kwh in registers_kwh.items()
    )
    pipeline.run_pending_jobs()

    hour_s = MONDAY_S + 22 * HOUR_S
    mains = pipeline.read_points("energy_hourly")["a", "mains", hour_s]
    assert mains["cost"] == pytest.approx(1.2 + 0.4, abs=0.005)
    points = pipeline.read_points("appliance_energy_live")
    assert points["a", "ev", hour_s]["cost"] == pytest.approx(1.2, abs=0.005)
    assert sum(list_costs(points)) == pytest.approx(mains["cost"])
