"""The demo's sites: three homes and an office, from three weeks ago until next week."""

from dataclasses import dataclass, replace
from zoneinfo import ZoneInfo

import numpy as np

from loadlens.models.buildings import Records
from loadlens.models.calendar import get_local_week
from loadlens.models.homes import HomeHours
from loadlens.models.readings import DAY_S, HOUR_S, QUARTER_S, WEEK_S
from loadlens.simulator.building_faults import inject_building_faults
from loadlens.simulator.buildings import simulate_building
from loadlens.simulator.homes import simulate_home
from loadlens.simulator.meters import SimulatedMeter, build_building_meters, build_home_meter
from loadlens.simulator.scenario import OFFICE_ROLES

ZONE = ZoneInfo("Europe/Berlin")
WEEK_COUNT = 3  # closed weeks before the current one
DAY_COUNT = 7 * (WEEK_COUNT + 2)
PERIODS_S_BY_SEED = {8: 60, 5: QUARTER_S, 11: QUARTER_S}  # of each home's meter
BUILDING_ID, BUILDING_SEED = "office", 1
OFFICE_FAULT_KWH, OFFICE_FAULT_AGE_S = 7, 14 * HOUR_S  # per record, and its age at the start
HOME_FAULT_KW, HOME_FAULT_AGE_S = 0.15, 4 * DAY_S
PRICING = {
    "currency": "€",
    "tariff": [
        {
            "price": 0.34,
            "standing_charge_per_day": 0.4,
            "periods": [{"from": "23:00", "to": "06:00", "price": 0.18}],
        }
    ],
    "alternative_tariff": [{"name": "Flat rate", "price": 0.3, "standing_charge_per_day": 0.45}],
}


@dataclass(frozen=True)
class DemoSites:
    """The homes with their ground truth, and all meters. The closed weeks end at `until_s`."""

    start_s: int
    until_s: int
    homes: list[HomeHours]
    meters: list[SimulatedMeter]


def simulate_demo_sites(now_s: int) -> DemoSites:
    """Simulate the sites. The office and the last home have an extra load at `now_s`."""
    until_s = get_local_week(now_s - 2 * HOUR_S, ZONE).start_s
    start_s = get_local_week(until_s - WEEK_COUNT * WEEK_S + DAY_S, ZONE).start_s
    homes = [simulate_home(seed, start_s, DAY_COUNT, ZONE) for seed in PERIODS_S_BY_SEED]
    homes[-1] = _add_constant_load(homes[-1], now_s - HOME_FAULT_AGE_S)
    meters = [
        build_home_meter(home, "register", period_s)
        for home, period_s in zip(homes, PERIODS_S_BY_SEED.values(), strict=True)
    ]
    meters += build_building_meters(BUILDING_ID, _simulate_office(start_s, now_s), "register")
    return DemoSites(start_s, until_s, homes, meters)


def _add_constant_load(home: HomeHours, from_s: int) -> HomeHours:
    assert home.minutes is not None
    added_kwh = HOME_FAULT_KW * (home.start_s >= from_s)
    minutes_kw = home.minutes.mains_kw + added_kwh.astype(np.float32)[:, None]
    return replace(
        home,
        mains_kwh=home.mains_kwh + added_kwh,
        measured_kwh=home.measured_kwh | {"other": home.measured_kwh["other"] + added_kwh},
        minutes=replace(home.minutes, mains_kw=minutes_kw, measured_kw={}),
    )


def _simulate_office(start_s: int, now_s: int) -> Records:
    """Simulate an office with an extra load on one night a week, and a lasting one."""
    office = simulate_building(BUILDING_SEED, start_s, DAY_COUNT, ZONE)
    last_week_s = start_s + (WEEK_COUNT - 1) * WEEK_S
    office, _ = inject_building_faults(
        office, OFFICE_ROLES, BUILDING_SEED, last_week_s, ["overnight"]
    )
    assert office.start_s is not None
    is_faulty = office.start_s >= now_s - OFFICE_FAULT_AGE_S
    office.columns[OFFICE_ROLES.load][is_faulty] += OFFICE_FAULT_KWH
    return office
