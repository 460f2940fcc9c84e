"""The sources of replayed meters: simulated sites and recorded files."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from loadlens.errors import InputError
from loadlens.models.buildings import Records
from loadlens.models.habits.settings import HabitSettings
from loadlens.models.readings import DAY_S, HOUR_S, QUARTER_S
from loadlens.simulator.building_faults import BuildingFault, VariableRoles, inject_building_faults
from loadlens.simulator.buildings import simulate_building
from loadlens.simulator.homes import simulate_home
from loadlens.simulator.meters import (
    EnergyEncoding,
    SimulatedMeter,
    build_building_meters,
    build_home_meter,
)
lazy from loadlens.files.buildings import read_records
lazy from loadlens.files.homes import is_home_file, read_homes
lazy from loadlens.files.options import ReadOptions

MAX_READINGS = 100_000_000
MIN_YEAR, MAX_YEAR = 2001, 2100  # the daemon treats earlier timestamps as an unset clock
OFFICE_VARIABLE_COUNT = 5
OFFICE_ROLES = VariableRoles("electricity", "heating", "cooling", ("ventilation",))


def load_recorded_meters(
    paths: Sequence[Path],
    options: ReadOptions,
    building: str | None,
    encoding: EnergyEncoding,
    every_s: int | None,
) -> tuple[list[SimulatedMeter], bool]:
    """Read the files in `paths` and return meters that send their data.

    Files with a mains column hold homes. The other files, or all files if the site id `building` is
    given, are joined into one building. `encoding` and `every_s` are as in `build_home_meter`.
    Returns the non-empty meters, and whether any timestamp has a non-zero UTC offset.
    """
    home_paths = [path for path in paths if not building and is_home_file(path, options)]
    building_paths = [path for path in paths if path not in home_paths]
    meters, has_offsets = [], False
    for home in read_homes(home_paths, options) if home_paths else ():
        meters.append(build_home_meter(home, encoding, every_s))
        has_offsets |= bool(home.offset_s.any())
    if building_paths:
        records = read_records(building_paths, options, QUARTER_S)
        site = building or building_paths[0].name.lstrip(".").partition(".")[0]
        meters += build_building_meters(site, records, encoding, every_s)
        has_offsets |= records.offset_s is not None and bool(records.offset_s.any())
    for topic, count in Counter(meter.format_topic() for meter in meters).items():
        if count > 1:
            raise InputError(f"two sites or variables map to the topic {topic}; rename one")
    return [meter for meter in meters if len(meter.values)], has_offsets


@dataclass(frozen=True)
class Scenario:
    """A set of simulated sites, which have the seeds `seed`, `seed + 1`... in their ids."""

    home_count: int
    building_count: int
    first_day: date
    day_count: int
    zone: ZoneInfo
    seed: int
    building_faults: Sequence[str] = ()

    def build_meters(
        self, encoding: EnergyEncoding, every_s: int | None
    ) -> tuple[list[SimulatedMeter], list[tuple[str, BuildingFault]]]:
        """Simulate the sites, and return their meters and a (site id, fault) pair per fault.

        `encoding` and `every_s` are as in `build_home_meter`.
        """
        self._validate_limits(every_s)
        start_s = int(datetime.combine(self.first_day, time(), self.zone).timestamp())
        meters = [
            build_home_meter(
                simulate_home(seed, start_s, self.day_count, self.zone), encoding, every_s or HOUR_S
            )
            for seed in range(self.seed, self.seed + self.home_count)
        ]
        injected = []
        for seed in range(self.seed, self.seed + self.building_count):
            site = f"office-{seed}"
            records, faults = self._simulate_office(seed, start_s)
            meters += build_building_meters(site, records, encoding, every_s)
            injected += [(site, fault) for fault in faults]
        return meters, injected

    def _validate_limits(self, every_s: int | None) -> None:
        readings_per_day = self.home_count * DAY_S // (every_s or HOUR_S)
        readings_per_day += (
            self.building_count * OFFICE_VARIABLE_COUNT * DAY_S // (every_s or QUARTER_S)
        )
        if (reading_count := self.day_count * readings_per_day) > MAX_READINGS:
            raise InputError(
                f"the simulation would have {reading_count:,} readings, and the limit is "
                f"{MAX_READINGS:,}; simulate fewer sites or days, or raise --every"
            )
        if not MIN_YEAR <= self.first_day.year <= MAX_YEAR:
            raise InputError(f"--start: choose a day in the years {MIN_YEAR} to {MAX_YEAR}")

    def _simulate_office(self, seed: int, start_s: int) -> tuple[Records, list[BuildingFault]]:
        records = simulate_building(seed, start_s, self.day_count, self.zone)
        learning_end_s = start_s + int(HabitSettings().learning_days * DAY_S)
        return inject_building_faults(
            records, OFFICE_ROLES, seed, learning_end_s, self.building_faults
        )


def find_recent_monday(day_count: int, zone: ZoneInfo) -> date:
    """Return the latest Monday for which the next `day_count` days in `zone` are in the past."""
    latest = datetime.now(zone).date() - timedelta(day_count + 1)
    return latest - timedelta(latest.weekday())
