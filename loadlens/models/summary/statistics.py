"""The statistics of a home that follow from the records of its weeks."""

from collections.abc import Collection

import numpy as np

from loadlens.arrays import AnyFloats
from loadlens.models.always_on import MAX_STEADY_SPREAD_KW, REFERENCE_WEEK_COUNT
from loadlens.models.calendar import HOURS_PER_DAY
from loadlens.models.summary.ownership import estimate_probabilities
from loadlens.models.summary.weather_response import fit_weather_response
from loadlens.models.summary.weeks import WeekRecords
from loadlens.models.summary.yearly_energy import YEAR_HOURS

MAX_SUMMARY_WEEKS = 53

type Statistics = dict[str, float | None]


def compute_statistics(weeks: WeekRecords, absent: Collection[str] = ()) -> Statistics:
    """Return the statistics of the last `MAX_SUMMARY_WEEKS` of the ascending `weeks` with a load.

    The keys are columns of `disaggregate --summary`. None is not determined.
    """
    weeks = weeks[weeks["hour_count"] > 0][-MAX_SUMMARY_WEEKS:]
    probabilities = estimate_probabilities(weeks, absent)
    response = fit_weather_response(
        HOURS_PER_DAY * weeks["daily_kw"].astype(np.float64).ravel(),
        weeks["daily_c"].astype(np.float64).ravel(),
    )
    hour_counts = weeks["hour_count"].astype(np.float64)
    mean_kw = weeks["mean_kw"] @ hour_counts / hour_counts.sum() if len(weeks) else None
    return {
        **{f"{name}_probability": value for name, value in probabilities.items()},
        "base_load_kw": _estimate_base_load_kw(weeks, 0.5 < probabilities["solar"] < 1),
        "peak_kw": float(weeks["peak_kw"].max()) if len(weeks) else None,
        **response._asdict(),
        "yearly_kwh": None if mean_kw is None else float(YEAR_HOURS * mean_kw),
    }


def _estimate_base_load_kw(weeks: WeekRecords, has_unmetered_solar: bool) -> float | None:
    """Return the median floor of the weeks in which neither heating nor cooling raised it."""
    floors_kw: AnyFloats = weeks["dark_floor_kw" if has_unmetered_solar else "floor_kw"]
    is_known = np.isfinite(floors_kw + weeks["spread_kw"])
    if not is_known.any():
        return None
    floors_kw, spreads_kw = floors_kw[is_known], weeks["spread_kw"][is_known]
    steadiest_kw = np.sort(spreads_kw)[:REFERENCE_WEEK_COUNT][: len(spreads_kw) // 4 + 1]
    return float(np.median(floors_kw[spreads_kw <= max(steadiest_kw[-1], MAX_STEADY_SPREAD_KW)]))
