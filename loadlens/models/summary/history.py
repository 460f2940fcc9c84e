"""The estimates and the summary of a home's complete history, from one pass of its model."""

from collections.abc import Collection

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.appliances.model import ApplianceModel, fill_unsplit_hours
from loadlens.models.appliances.windows import build_weekly_windows
from loadlens.models.homes import HomeHours
from loadlens.models.submeters import merge_submeters
from loadlens.models.summary.logits import split_with_logits
from loadlens.models.summary.statistics import Statistics, compute_statistics
from loadlens.models.summary.weeks import describe_weeks
from loadlens.models.summary.yearly_energy import estimate_yearly_energy, widen_ev_interval


def split_and_summarize(
    model: ApplianceModel, home: HomeHours, absent: Collection[str] = ()
) -> tuple[dict[str, Floats], Statistics | None]:
    """Return the result of `split_home`, and the home's row of `disaggregate --summary`.

    The row is None if no hour of `home` has a load.
    """
    home = merge_submeters(home, model.categories, absent)
    windows, hour_indices = weekly = build_weekly_windows(home)
    window_split, logits = split_with_logits(model, windows, absent)
    split = fill_unsplit_hours(
        {name: kwh[hour_indices] for name, kwh in window_split.items()}, home
    )
    if np.isnan(home.load_kwh).all():
        return split, None
    margins_kwh = {
        name: np.abs(np.array(bounds_kwh) - np.nansum(window_split[name], axis=1))
        for name, bounds_kwh in model.compute_weekly_intervals(
            windows, window_split, absent
        ).items()
    }
    yearly = estimate_yearly_energy(home, split, hour_indices[0], margins_kwh)
    summary = compute_statistics(describe_weeks(home, weekly, logits), absent)
    if "ev" in split and "ev" not in home.measured_kwh:
        yearly.categories["ev"] = widen_ev_interval(
            yearly.categories["ev"], summary["ev_probability"] or 0, yearly.total.kwh
        )
    summary |= {f"yearly_{field}": kwh for field, kwh in yearly.total._asdict().items()}
    summary["year_fraction"] = yearly.year_fraction
    for name, interval in yearly.categories.items():
        summary |= {f"{name}_yearly_{field}": kwh for field, kwh in interval._asdict().items()}
    return split, summary
