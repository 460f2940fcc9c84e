"""Construction of a correction from what the page shows for a day."""

import numpy as np

from loadlens.errors import InputError
from loadlens.estimation.activity import HomeActivity
from loadlens.estimation.home_models import HomeModel
from loadlens.models.appliances.estimator import OTHER
from loadlens.models.categories import get_category_title
from loadlens.models.corrections import Correction, estimate_span_kw
from loadlens.models.readings import HOUR_S, MINUTE_S
from loadlens.models.runs import Run

MIN_SPAN_KWH = 0.005


def list_correctable_categories(home_model: HomeModel) -> list[str]:
    """Return the categories that a correction may name, with `other` last."""
    return [name for name in home_model.model.categories if name not in home_model.absent]


def correct_run(activity: HomeActivity, run: Run, appliance: str) -> Correction:
    """Return the correction that gives the power of `run` to `appliance`, which may be its own."""
    span = activity.get_slice(max(run.start_s, activity.start_s), run.end_s)
    _reject_measured(activity, span, run.appliance, appliance)
    kw = run.kw.astype(np.float32)
    if appliance not in (run.appliance, OTHER) and appliance in activity.kw:
        concurrent_kw = np.nan_to_num(activity.kw[appliance][span])
        kw[max(activity.start_s - run.start_s, 0) // MINUTE_S :][: len(concurrent_kw)] += (
            concurrent_kw
        )
    return Correction(run.start_s, appliance, run.appliance, kw)


def mark_span(
    activity: HomeActivity, home_model: HomeModel, from_s: int, until_s: int, appliance: str
) -> Correction:
    """Return the correction that `appliance` ran in [from_s, until_s), which `activity` covers.

    The span is widened to whole readings. Raises `InputError` if it has no load to attribute.
    """
    span = activity.get_slice(from_s, until_s)
    if np.isnan(activity.load_kw[span]).all():
        raise InputError("There are no readings for that time. Choose a time that the chart shows.")
    step = int(np.nanmedian(activity.resolution_s[span])) // MINUTE_S
    step = step if step and HOUR_S % (step * MINUTE_S) == 0 else 1
    known = span.start + np.flatnonzero(~np.isnan(activity.load_kw[span]))
    span = slice(int(known[0]) // step * step, (int(known[-1]) // step + 1) * step)
    _reject_measured(activity, span, appliance)
    fixed = {name for name, is_measured in activity.is_measured.items() if is_measured[span].any()}
    fixed |= {c.appliance for c in home_model.corrections if c.overlaps_span(from_s, until_s)}
    kw = estimate_span_kw(activity.load_kw, activity.kw, span, appliance, fixed)
    correction = Correction(activity.start_s + MINUTE_S * span.start, appliance, None, kw)
    if correction.kwh < MIN_SPAN_KWH:
        raise InputError(
            "The meter shows no more power at that time than before and after it. "
            "Mark the whole time from when the appliance started until it stopped."
        )
    return correction


def _reject_measured(activity: HomeActivity, span: slice, *categories: str) -> None:
    for name in categories:
        if name in activity.is_measured and activity.is_measured[name][span].all():
            raise InputError(
                f"“{get_category_title(name)}” has its own meter at that time, and a correction "
                "never replaces a measurement. Choose another appliance."
            )
