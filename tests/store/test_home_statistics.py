from itertools import accumulate

import pytest

from loadlens.store import sites
from loadlens.store.home_statistics import find_peak_demand, get_month_bounds_s
from tests.support.installation import (
    FLEET_CONFIG,
    HOUR_S,
    MONDAY_S,
    OfflinePipeline,
    flush_outbox,
    make_constant_load_messages,
    make_reading_message,
    read_influxdb_points,
    write_config,
)

TARIFF = """
[[tariff]]
price = 0.3
export_price = 0.05
periods = [{ from = "00:00", to = "06:00", price = 0.1 }]
"""


def sum_field(points, field):
    return sum(fields.get(field, 0) for fields in points.values())


def test_weekly_cost_always_on_load_and_peak_demand(tmp_path):
    quarters_kwh = [0.05 if quarter % 96 < 24 else 0.25 for quarter in range(675)]
    quarters_kwh[41] = 1.5
    pipeline = OfflinePipeline(write_config(tmp_path, TARIFF + FLEET_CONFIG))
    registers = enumerate(accumulate(quarters_kwh, initial=100))
    pipeline.ingest_messages(
        make_reading_message("a", MONDAY_S + 900 * quarter, kwh) for quarter, kwh in registers
    )
    pipeline.run_pending_jobs()
    cost = 7 * (6 * 0.2 * 0.1 + 18 * 0.3) + 1.25 * 0.3
    assert pipeline.read_points("home_week")["a", MONDAY_S] == pytest.approx(
        {
            "kwh": 7 * (6 * 0.2 + 18) + 1.25,
            "cost": cost,
            "always_on_kw": 0.2,
            "always_on_yearly_cost": 0.2 * 8766 * 0.25,
            "peak_kw": 6,
        }
    )
    for measurement in ("energy_hourly", "appliance_energy", "appliance_energy_live"):
        assert sum_field(pipeline.read_points(measurement), "cost") == pytest.approx(cost)
    site = sites.find_site_by_id(pipeline.db, "a")
    january = get_month_bounds_s(MONDAY_S + 100 * HOUR_S, site.zone)
    assert january == (MONDAY_S, MONDAY_S + 31 * 24 * HOUR_S)
    assert find_peak_demand(pipeline.db, site, *january) == (6, MONDAY_S + 10 * HOUR_S)


def test_self_consumption_is_free_and_export_is_credited(tmp_path):
    meter = FLEET_CONFIG.split("mains = ")[1]
    flows = "".join(f"{name} = {meter.replace('mains', name)}" for name in ("solar", "export"))
    pipeline = OfflinePipeline(write_config(tmp_path, TARIFF + FLEET_CONFIG + flows))
    pipeline.ingest_messages(
        make_reading_message("a", MONDAY_S + hour * HOUR_S, 100 + hour * kw, channel)
        for hour in (12, 13, 13.25)
        for channel, kw in {"mains": 1, "solar": 4, "export": 2}.items()
    )
    pipeline.run_pending_jobs()
    assert sum_field(pipeline.read_points("energy_hourly"), "cost") == pytest.approx(0.3 - 2 * 0.05)
    live = pipeline.read_points("appliance_energy_live")
    assert (sum_field(live, "kwh"), sum_field(live, "cost")) == pytest.approx((3, 0.3))


def test_a_new_tariff_reprices_delivered_points(tmp_path, influxdb):
    pipeline = OfflinePipeline(write_config(tmp_path, influxdb=influxdb))
    pipeline.ingest_messages(make_constant_load_messages("a", 168))
    flush_outbox(pipeline)
    assert sum_field(read_influxdb_points(influxdb, "energy_hourly"), "cost") == 0
    write_config(tmp_path, TARIFF + FLEET_CONFIG, influxdb=influxdb)
    pipeline.restart()
    flush_outbox(pipeline)
    for measurement in ("energy_hourly", "appliance_energy", "home_week"):
        assert sum_field(read_influxdb_points(influxdb, measurement), "cost") == pytest.approx(
            168 * 0.25
        )
