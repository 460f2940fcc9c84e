"""A building's weekly schedule, and the degree to which it closes on each special day.

A day's closed fraction interpolates between its own weekday (0) and the weekday with the lowest
load (1). It is estimated per holiday, since a building may close on one and work on another.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from loadlens.arrays import Floats, Ints
from loadlens.models.work_calendar import CLOSURE, WorkCalendar, get_date, get_day_number

WEEKDAY_COUNT = 7
REFERENCE_TIME_CONSTANT_DAYS = 14
ADJACENT_OFFSETS = (1, -1, 2, -2, 3, -3, 4)  # days after a holiday, in order of precedence
OCCURRENCE_VARIANCE = 0.02  # of the closed fraction, between occurrences of one special day


class Estimate(NamedTuple):
    """A normal distribution of a closed fraction."""

    mean: float
    variance: float


# The prior of each category's mean, and the variance of its members around that mean.
CATEGORY_PRIORS = {
    "closure": Estimate(1.0, 0.03),
    "listed": Estimate(1.0, 0.03),
    "christmas": Estimate(1.0, 0.05),
    "holiday": Estimate(0.8, 0.15),
    "year_end": Estimate(0.7, 0.08),
    "near_year_end": Estimate(0.25, 0.08),
    "unlisted_year_end": Estimate(0.0, 0.08),  # 25 December is not a holiday in the calendar
    "unlisted_new_year": Estimate(0.0, 0.08),
    "adjacent": Estimate(0.03, 0.02),
}
# The categories whose load may also differ from that of the lowest weekday, and by how much, as a
# standard deviation in the kernel's units.
OFFSET_GROUPS = (
    (("christmas", "year_end", "unlisted_year_end"), 1.7),
    (("unlisted_new_year",), 1.7),
    (("holiday", "listed", "christmas"), 1.0),
    (("closure",), 5.0),
)


class DayFeatures(NamedTuple):
    """The calendar's description of some days."""

    days: Ints  # local days since 1970
    weekday_weights: Floats  # days × weekdays; each row sums to 1
    activity: Floats  # by day: −0.6 for the weekday with the lowest load, 0.4 for the highest
    offsets: Floats  # days × OFFSET_GROUPS
    closed_variances: Floats  # by day: the variance of its closed fraction

    def select_days(self, rows: slice) -> DayFeatures:
        """Return the features of the days at `rows`."""
        return DayFeatures._make(column[rows] for column in self)


@dataclass(frozen=True)
class Schedule:
    """The mean profile of each weekday, and the closed fractions of the special days."""

    calendar: WorkCalendar
    profiles_kwh: Floats  # weekdays × hours
    closed_fractions: dict[str, Estimate]  # by category, and by "category/name"

    @property
    def lowest_weekday(self) -> int:
        """The weekday with the lowest load, 0 for Monday."""
        return int(self.profiles_kwh.sum(axis=1).argmin())

    def compute_occupancy(self, features: DayFeatures) -> Floats:
        """Return the usual load (days × hours), scaled from 0 for base load to 1 for full load."""
        low, high = np.quantile(self.profiles_kwh, [0.1, 0.9])
        occupancy: Floats = np.clip((self.profiles_kwh - low) / (high - low or 1), 0, 1)
        return features.weekday_weights @ occupancy

    def compute_closure_variances(self, features: DayFeatures) -> Floats:
        """Return the load's variance (days × hours) due to uncertain closed fractions, in kWh²."""
        differences = self.profiles_kwh - self.profiles_kwh[self.lowest_weekday]
        variances: Floats = differences[get_weekdays(features.days)] ** 2
        return variances * features.closed_variances[:, None]

    def describe_days(self, days: Ints) -> DayFeatures:
        """Return the features of `days`, in local days since 1970."""
        fractions, variances = np.zeros((2, len(days)))
        offsets = np.zeros((len(days), len(OFFSET_GROUPS)))
        for index, (category, name) in _find_special_days(self.calendar, days).items():
            default = self.closed_fractions.get(category, CATEGORY_PRIORS[category])
            estimate = self.closed_fractions.get(f"{category}/{name}", default)
            fractions[index], variances[index] = estimate
            offsets[index] = [scale * (category in group) for group, scale in OFFSET_GROUPS]
        weights = np.eye(WEEKDAY_COUNT)[get_weekdays(days)] * (1 - fractions[:, None])
        weights[:, self.lowest_weekday] += fractions
        totals = self.profiles_kwh.sum(axis=1)
        activity = weights @ (totals - totals.min()) / (np.ptp(totals) or 1) - 0.6
        return DayFeatures(days, weights, activity, offsets, variances)


def get_weekdays(days: Ints) -> Ints:
    """Return the weekday, 0 for Monday, of each of `days` since 1970."""
    return (days + 3) % WEEKDAY_COUNT


def fit_schedule(calendar: WorkCalendar, days: Ints, kwh: Floats) -> Schedule:
    """Fit the schedule to `kwh` (days × hours, NaN if missing) on the ascending local `days`."""
    special_days = _find_special_days(calendar, days)
    is_regular = np.ones(len(days), np.bool_)
    for index, (category, _) in special_days.items():
        is_regular[index] = CATEGORY_PRIORS[category].mean < 0.1
    is_measured, weekdays = np.isfinite(kwh), get_weekdays(days)
    # The small weights define a profile for a weekday or hour that has no regular measurement.
    weights = (weekdays == np.arange(WEEKDAY_COUNT)[:, None]) * is_regular + 1e-6
    sums = weights @ np.where(is_measured, kwh, 0) + 1e-12 * kwh[is_measured].mean()
    profiles_kwh = sums / (weights @ is_measured + 1e-12)
    schedule = Schedule(calendar, profiles_kwh, {})
    kwh = np.where(is_measured, kwh, profiles_kwh[weekdays])

    # Project each day on the line from nearby days of its weekday to those of the lowest weekday.
    proximity = np.exp(-np.abs(days[:, None] - days) / REFERENCE_TIME_CONSTANT_DAYS) * is_regular
    np.fill_diagonal(proximity, 0)
    references = []
    for reference_weekdays in (weekdays, np.full(len(days), schedule.lowest_weekday)):
        weights = proximity * (weekdays == reference_weekdays[:, None])
        sums = weights @ kwh + 1e-6 * profiles_kwh[reference_weekdays]
        references.append(sums / (weights.sum(axis=1)[:, None] + 1e-6))
    directions = references[1] - references[0]
    norms = (directions**2).sum(axis=1) + 1e-12
    projections = ((kwh - references[0]) * directions).sum(axis=1)
    is_reference = is_regular & (weekdays != schedule.lowest_weekday)
    noise = (projections**2 / norms)[is_reference].sum() / max(is_reference.sum(), 1) + 1e-9
    observations = defaultdict(list)
    for index, (category, name) in special_days.items():
        fraction = np.clip(projections[index] / norms[index], -0.1, 1.2)
        observation = Estimate(float(fraction), float(noise / norms[index]))
        observations[category].append(observation)
        observations[f"{category}/{name}"].append(observation)
    # Sorting puts each category before its members.
    for key in sorted(observations):
        category, is_member, _ = key.partition("/")
        prior = CATEGORY_PRIORS[category]
        if is_member:
            estimate = _update_estimate(
                schedule.closed_fractions[category], observations[key], OCCURRENCE_VARIANCE
            )
        else:
            mean = _update_estimate(prior, observations[key], prior.variance).mean
            estimate = prior._replace(mean=mean)
        schedule.closed_fractions[key] = estimate
    return schedule


def _update_estimate(prior: Estimate, observations: list[Estimate], variance: float) -> Estimate:
    """Return the posterior after `observations`, each with the additional `variance`."""
    terms = [prior, *(Estimate(mean, own + variance) for mean, own in observations)]
    precision = sum(1 / term.variance for term in terms)
    return Estimate(sum(term.mean / term.variance for term in terms) / precision, 1 / precision)


def _find_special_days(calendar: WorkCalendar, days: Ints) -> dict[int, tuple[str, str]]:
    """Return the category and the name of each special day, by its index in `days`."""
    holidays = calendar.find_holidays(int(days.min()) - 366, int(days.max()) + 366)
    is_closure = calendar.get_day_kinds(days) == CLOSURE
    special_days = {}
    for index, day in enumerate(days.tolist()):
        date = get_date(day)
        month_day = date.month, date.day
        is_year_end = month_day >= (12, 24)
        if is_closure[index]:
            special_days[index] = "closure", ""
        elif date in calendar.dates:
            special_days[index] = "listed", ""
        elif day in holidays:
            is_christmas = is_year_end or month_day <= (1, 3)
            special_days[index] = "christmas" if is_christmas else "holiday", holidays[day]
        elif month_day >= (12, 20) or month_day <= (1, 4):
            name = "" if is_year_end else f"{date:%m-%d}"
            if get_day_number(date.replace(month=12, day=25)) in holidays:
                special_days[index] = "year_end" if is_year_end else "near_year_end", name
            elif is_year_end:
                special_days[index] = "unlisted_year_end", ""
            elif month_day == (1, 1):
                special_days[index] = "unlisted_new_year", ""
        elif offset := next((o for o in ADJACENT_OFFSETS if day - o in holidays), 0):
            special_days[index] = "adjacent", f"{holidays[day - offset]}{offset:+}"
    return special_days
