"""Data augmentation, which keeps the network from memorising the training homes.

An augmented home starts from up to a year of one base home. It keeps that home's remainder, and
rescales, drops or swaps each measured category. A swapped trace comes from a donor home and
starts at a random week, which decorrelates it from the season.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from loadlens.arrays import Bools, Floats, Floats32, Ints
from loadlens.models.appliances.labels import build_ground_truth, get_measured_categories
from loadlens.models.appliances.nan_statistics import compute_nan_mean
from loadlens.models.appliances.neural.features import DayBases, compute_hourly_features
from loadlens.models.appliances.neural.synthetic_loads import (
    generate_ev_charging,
    generate_water_heating,
)
from loadlens.models.appliances.windows import (
    HISTORY_WEEKS,
    Windows,
    build_weekly_windows,
    summarize_levels,
)
from loadlens.models.calendar import HOURS_PER_DAY, HOURS_PER_WEEK
from loadlens.models.homes import HomeHours
from loadlens.solvers.mlp import Samples

SUPPLEMENTARY_WEIGHT = 0.25
MIN_DONOR_WEEK_COVERAGE = 0.9  # fraction of measured hours
WINDOWS_PER_HOME = 6
SAMPLES_PER_WINDOW = 32
HOMES_PER_BATCH = 50


@dataclass(frozen=True)
class SourceHome:
    """A training home prepared for augmentation."""

    name: str
    weight: float  # relative probability of being sampled
    weeks_kwh: Floats32  # (k, weeks, 168) ground truth of the weeks that can serve as a base
    traces_kwh: list[Floats32]  # per category, the (weeks, 168) that can be donated, without NaN


@dataclass(frozen=True)
class AugmentationConfig:
    """The strength of augmentation. The scale factors are log-normal."""

    keep_probability: float  # that a home keeps its categories and their proportions
    drop_probability: float  # per measured category
    swap_probability: float  # per measured category
    add_rare_loads: bool
    category_scale_sigma: float
    home_scale_sigma: float
    clock_shift_sigma_hours: float


@dataclass(frozen=True)
class RareLoad:
    """A large load that most homes lack, which may be added to a home that did not measure it."""

    absent_probability: float  # that the home's remainder is assumed not to contain the load
    add_probability: float  # that the load is then added


RARE_LOADS = {
    "hvac": RareLoad(0.6, 0.3),
    "water_heating": RareLoad(0.6, 0.3),
    "ev": RareLoad(1.0, 0.08),
}
SYNTHETIC_GENERATORS = {"ev": generate_ev_charging, "water_heating": generate_water_heating}


def build_source_homes(
    homes: Sequence[HomeHours], categories: tuple[str, ...], supplementary: Collection[str] = ()
) -> list[SourceHome]:
    """Return a `SourceHome` for each of `homes`. Those named in `supplementary` weigh less.

    Homes that measured the same categories count as one study. A study's weight grows as the
    square root of its home count, and a home's as the square root of its week count, so that a
    hundred simulated homes do not dominate ten measured ones.
    """
    studies = [frozenset(get_measured_categories(home)) for home in homes]
    study_sizes = Counter(studies)
    sources = []
    for home, study in zip(homes, studies, strict=True):
        windows = build_weekly_windows(home).windows
        measured_kwh = {name: windows.average_by_slot(windows.measured_kwh[name]) for name in study}
        mains_kwh = windows.average_by_slot(windows.mains_kwh)
        truth_kwh = build_ground_truth(mains_kwh, measured_kwh, categories).astype(np.float32)
        is_known = ~np.isnan(truth_kwh)
        is_usable = is_known[-1] & is_known[:-1].any(axis=0) if study else is_known[-1]
        usable_hours = is_usable.sum(axis=1)
        week_count = is_known.any(axis=0).sum() / HOURS_PER_WEEK
        weight = np.sqrt(min(week_count / HISTORY_WEEKS, 1) / study_sizes[study])
        sources.append(
            SourceHome(
                home.home,
                weight * (SUPPLEMENTARY_WEIGHT if home.home in supplementary else 1),
                truth_kwh[:, usable_hours > usable_hours.max(initial=0) / 3],
                [
                    np.nan_to_num(kwh[coverage >= MIN_DONOR_WEEK_COVERAGE])
                    for kwh, coverage in zip(truth_kwh, is_known.mean(axis=2), strict=True)
                ],
            )
        )
    return sources


class HomeAugmenter:
    """Generates augmented homes from `sources`, and training samples from those homes."""

    def __init__(
        self,
        sources: Sequence[SourceHome],
        categories: tuple[str, ...],
        config: AugmentationConfig,
        rng: np.random.Generator,
    ) -> None:
        self._categories, self._config, self._rng = categories, config, rng
        self._base_homes = [source for source in sources if source.weeks_kwh.size]
        self._donors = [
            [source for source in sources if source.traces_kwh[index].any()]
            for index in range(len(categories))
        ]

    def generate_samples(self, home_count: int, bases: DayBases) -> Samples:
        """Return hours sampled from `home_count` augmented homes, rounded up to whole batches."""
        batches = [self._generate_batch(bases) for _ in range(0, home_count, HOMES_PER_BATCH)]
        features, shares, weights = map(np.concatenate, zip(*batches, strict=True))
        return Samples(features, shares, weights / max(float(weights.mean()), 1e-9))

    def generate_home(self) -> Floats32:
        """Return (k, weeks, 168) kWh. The energy of a NaN category is in the last, `other`."""
        rng, config = self._rng, self._config
        base_kwh = self._sample_source(self._base_homes).weeks_kwh
        first_week = rng.integers(max(base_kwh.shape[1] - HISTORY_WEEKS, 0) + 1)
        kwh = base_kwh[:, first_week : first_week + HISTORY_WEEKS].copy()
        is_unmeasured = [bool(np.isnan(trace).all()) for trace in kwh[:-1]]
        if rng.random() >= config.keep_probability or all(is_unmeasured):
            for index in (
                index for index, unmeasured in enumerate(is_unmeasured) if not unmeasured
            ):
                uniform = rng.random()
                # Multiplying by zero preserves the NaN of unmeasured hours.
                if uniform < config.drop_probability:
                    kwh[index] *= 0
                elif uniform < config.drop_probability + config.swap_probability:
                    kwh[index] = 0 * kwh[index] + self._sample_trace(index, kwh[index])
            if config.add_rare_loads:
                self._add_rare_loads(kwh, is_unmeasured)
            scales = rng.lognormal(0, config.category_scale_sigma, (len(kwh), 1, 1))
            kwh *= scales.astype(np.float32)
        kwh *= rng.lognormal(0, config.home_scale_sigma)
        return kwh

    def _add_rare_loads(self, kwh: Floats32, is_unmeasured: list[bool]) -> None:
        for index, name in enumerate(self._categories):
            load = RARE_LOADS.get(name)
            if load and is_unmeasured[index] and self._rng.random() < load.absent_probability:
                kwh[index] = 0
                if self._rng.random() < load.add_probability:
                    kwh[index] = self._sample_trace(index, kwh[index])

    def _sample_trace(self, category_index: int, default_kwh: Floats32) -> Floats | Floats32:
        """Return a synthetic or donated trace in the shape of `default_kwh`, or else that array."""
        rng, donors, week_count = self._rng, self._donors[category_index], len(default_kwh)
        generate = SYNTHETIC_GENERATORS.get(self._categories[category_index])
        if (
            generate
            and self._config.add_rare_loads
            and rng.random() < 2 / (2 + np.sqrt(len(donors)))
        ):
            return generate(7 * week_count, rng).reshape(week_count, HOURS_PER_WEEK)
        if not donors:
            return default_kwh
        trace = self._sample_source(donors).traces_kwh[category_index]
        return trace.take(rng.integers(len(trace)) + np.arange(week_count), axis=0, mode="wrap")

    def _sample_source(self, sources: list[SourceHome]) -> SourceHome:
        cumulative_weights = np.cumsum([source.weight for source in sources])
        threshold = self._rng.random() * cumulative_weights[-1]
        return sources[int(np.searchsorted(cumulative_weights, threshold))]

    def _generate_batch(self, bases: DayBases) -> tuple[Floats32, Floats32, Floats32]:
        """Return the features, target shares and weights of hours from `HOMES_PER_BATCH` homes."""
        homes = [self._sample_windows(self.generate_home()) for _ in range(HOMES_PER_BATCH)]
        truth_kwh, mains_kwh, slots, history = map(np.concatenate, zip(*homes, strict=True))
        _mask_random_hours(mains_kwh, history, self._rng)
        sort_keys = self._rng.random(mains_kwh.shape)
        sort_keys[:, -1] = 0  # always sample the hour of the live estimate
        columns = np.argsort(sort_keys + np.isnan(mains_kwh), axis=1)[:, :SAMPLES_PER_WINDOW]
        windows = Windows(slots, mains_kwh, history=history)
        features = compute_hourly_features(windows, columns, bases)
        current_kwh = np.take_along_axis(mains_kwh, columns, axis=1)
        shares = np.take_along_axis(truth_kwh, columns[..., None], axis=1)
        shares /= current_kwh[..., None] + 1e-6
        shares[..., -1] = np.nan
        # The square root is a compromise between equal weight per kWh and equal weight per home.
        weights = current_kwh / np.sqrt(compute_nan_mean(mains_kwh)[:, None] + 0.1)
        has_mains = ~np.isnan(current_kwh)
        return features[has_mains], shares[has_mains], weights[has_mains].astype(np.float32)

    def _sample_windows(self, kwh: Floats32) -> tuple[Floats32, Floats, Ints, Floats]:
        """Return the ground truth, mains, slots and history of random windows of a home.

        The weeks of `kwh` repeat cyclically. The clock is shifted and the history truncated at
        random, and half of the windows are trailing windows that end in mid-week.
        """
        rng, shape, week_count = self._rng, (WINDOWS_PER_HOME, 1), kwh.shape[1]
        mains_kwh = (kwh[-1] + np.fmax(kwh[:-1], 0).sum(axis=0)).astype(np.float64)
        weeks = rng.integers(week_count, size=shape)
        lead_hours = rng.integers(HOURS_PER_WEEK, size=shape) * (rng.random(shape) < 0.5)
        hours = (weeks * HOURS_PER_WEEK - lead_hours + np.arange(HOURS_PER_WEEK)) % mains_kwh.size
        shift_hours = round(rng.normal(0, self._config.clock_shift_sigma_hours))
        shift_hours += HOURS_PER_DAY * int(rng.integers(7)) * (rng.random() < 0.2)
        lags = np.arange(1, HISTORY_WEEKS + 1)
        history = summarize_levels(mains_kwh)[(weeks - lags) % week_count]
        history[lags > rng.uniform(-0.3, 1.25, shape) * HISTORY_WEEKS] = np.nan
        truth_kwh = kwh.reshape(len(kwh), -1).T[hours]
        return truth_kwh, mains_kwh.take(hours), (hours + shift_hours) % HOURS_PER_WEEK, history


def _mask_random_hours(mains_kwh: Floats, history: Floats, rng: np.random.Generator) -> None:
    """Simulate newly installed meters and gaps, by setting values to NaN in place."""
    window_count, hour_count = mains_kwh.shape
    is_new_meter: Bools = rng.random(size=(window_count,)) < 0.1
    kept_hours = np.exp(rng.uniform(np.log(3), np.log(hour_count), (window_count, 1)))
    mains_kwh[is_new_meter[:, None] & (np.arange(hour_count) < hour_count - kept_hours)] = np.nan
    history[is_new_meter & (rng.random(window_count) < 0.7)] = np.nan
    gap_rates = (rng.random((window_count, 1)) < 0.1) * rng.uniform(0, 0.4, (window_count, 1))
    mains_kwh[rng.random(mains_kwh.shape) < gap_rates] = np.nan
