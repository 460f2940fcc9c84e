"""The effect of a home's corrections on the hourly estimates of one of its weeks."""

from dataclasses import replace

import numpy as np

from loadlens.estimation.home_models import HomeModel
from loadlens.estimation.minutes import split_window
from loadlens.models.appliances.estimator import OTHER
from loadlens.models.readings import HOUR_S
from loadlens.pipeline.home_estimation import FinalEstimates, HomeWeek
from loadlens.store.appliances import ApplianceWeek, WeeklyTotal


def correct_hours(
    home_model: HomeModel, home_week: HomeWeek, estimates: ApplianceWeek, first_hour: int
) -> ApplianceWeek:
    """Return `estimates`, which start at `first_hour` of the week, with the corrected hours.

    An hour keeps its submeters' kWh. The rest is divided as in the sum of its corrected minutes.
    """
    week, hours = home_week.week, home_week.hours
    corrections = [c for c in home_model.corrections if c.overlaps_span(*week)]
    if not corrections or not len(estimates.kwh):
        return estimates
    hours = hours.select_hours(hours.start_s >= week.start_s)
    rows = (hours.start_s - week.start_s) // HOUR_S - first_hour
    is_corrected = np.any([c.find_hours(hours.start_s) for c in corrections], axis=0)
    is_corrected &= (rows >= 0) & (rows < len(estimates.kwh)) & ~np.isnan(hours.mains_kwh)
    if not is_corrected.any():
        return estimates
    split_kw = split_window(home_model, hours, home_week.history)
    unknown = hours.mains_kwh * np.nan
    names, rows = estimates.categories, rows[is_corrected]
    measured_kwh = [
        unknown if name == OTHER else hours.measured_kwh.get(name, unknown) for name in names
    ]
    is_estimated = np.isnan(measured_kwh).T[is_corrected]
    weights = np.column_stack([np.nansum(split_kw[name][is_corrected], 1, float) for name in names])
    weights *= is_estimated
    weights[:, names.index(OTHER)] += 1e-12
    kwh = estimates.kwh.copy()
    scales = (kwh[rows] * is_estimated).sum(axis=1) / weights.sum(axis=1)
    kwh[rows] = np.where(is_estimated, weights * scales[:, None], kwh[rows])
    return estimates._replace(kwh=kwh)


def correct_final_week(
    home_model: HomeModel, home_week: HomeWeek, final: FinalEstimates
) -> FinalEstimates:
    """Return `final` after `correct_hours`, with each interval shifted as far as its total."""
    estimates = correct_hours(home_model, home_week, final.estimates, 0)
    if estimates is final.estimates:
        return final
    totals = {}
    totals_kwh = np.nansum(estimates.kwh, axis=0).tolist()
    for name, kwh in zip(estimates.categories, totals_kwh, strict=True):
        initial_kwh, *bounds = final.totals[name]
        shifted = (min(max((b or 0) + kwh - initial_kwh, 0), sum(totals_kwh)) for b in bounds)
        totals[name] = WeeklyTotal(kwh, *shifted)
    return replace(final, estimates=estimates, totals=totals)
