"""The always-on load of a home's stored weeks."""

from collections.abc import Iterator

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.always_on import (
    MAX_HISTORY_WEEKS,
    AlwaysOn,
    QuietHours,
    estimate_always_on,
    measure_quiet_hours,
)
from loadlens.models.channels import BUILT_IN_CHANNELS
from loadlens.models.homes import MIN_SUBMETER_COVERAGE
from loadlens.models.readings import WEEK_S
from loadlens.models.submeters import infer_category
from loadlens.store import hours
from loadlens.store.database import Db
from loadlens.store.home_statistics import MeteredWeek, read_metered_week

HEATING_CATEGORIES = ("hvac", "water_heating")


def read_always_on(db: Db, metered: MeteredWeek) -> AlwaysOn | None:
    """Return the always-on load in the week `metered`, or None if it has too few full hours."""
    quiet_hours = measure_quiet_hours(compute_unheated_kwh(metered))
    return quiet_hours and estimate_always_on(quiet_hours, _iter_earlier_weeks(db, metered))


def compute_unheated_kwh(metered: MeteredWeek) -> Floats:
    """Return the load of the fully measured hours, without that of heating with a submeter."""
    load_kwh = metered.compute_fully_measured_kwh()
    for name in sorted(metered.channels.keys() - BUILT_IN_CHANNELS):
        if infer_category(name) in HEATING_CATEGORIES:
            heating_kwh = np.nan_to_num(metered.get_channel_kwh(name, MIN_SUBMETER_COVERAGE))
            load_kwh = np.maximum(load_kwh - heating_kwh, 0)
    return load_kwh


def _iter_earlier_weeks(db: Db, metered: MeteredWeek) -> Iterator[QuietHours]:
    site, until_s = metered.site, metered.week.start_s
    from_s = max(until_s - MAX_HISTORY_WEEKS * WEEK_S, 0)
    for week in reversed(hours.list_stored_weeks(db, site.key, site.zone, from_s, until_s)):
        load_kwh = compute_unheated_kwh(read_metered_week(db, site, week))
        if quiet_hours := measure_quiet_hours(load_kwh):
            yield quiet_hours
