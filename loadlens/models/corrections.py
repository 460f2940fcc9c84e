"""A user's corrections of a home's estimates, and their effect on the power by minute."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from loadlens.arrays import Bools, Floats, Floats32, Ints
from loadlens.models.appliances.estimator import OTHER
from loadlens.models.homes import MINUTES_PER_HOUR, HomeHours, MinutePower
from loadlens.models.readings import HOUR_S, MINUTE_S
from loadlens.models.runs import CONFIRMED_CONFIDENCE, Run

BACKGROUND_MINUTES = 30  # on either side of a marked span
# A brief load with less of a marked span's energy is another appliance, not a confusion.
MIN_CONFUSED_FRACTION = 0.2
MIN_CONCURRENT_KW = 0.5  # a lower peak is more often a part of the marked appliance


@dataclass(frozen=True, slots=True)
class Correction:
    """The statement that `appliance` drew `kw` in each minute from the Unix time `start_s`.

    `replaced` is the appliance of the run that was relabelled or, if it equals `appliance`,
    confirmed. It is None for a marked span.
    """

    start_s: int
    appliance: str
    replaced: str | None
    kw: Floats32 = field(compare=False, repr=False)
    id: int = 0  # assigned by the store, in ascending order

    @property
    def end_s(self) -> int:
        return self.start_s + MINUTE_S * len(self.kw)

    @property
    def kwh(self) -> float:
        return float(self.kw.sum()) / MINUTES_PER_HOUR

    def overlaps_span(self, from_s: int, until_s: int) -> bool:
        """Return whether the correction shares a minute with [from_s, until_s)."""
        return self.start_s < until_s and from_s < self.end_s

    def find_hours(self, start_s: Ints) -> Bools:
        """Return a mask of the hours from the Unix times `start_s` that the correction overlaps."""
        return (start_s < self.end_s) & (self.start_s < start_s + HOUR_S)


def build_labels(corrections: Iterable[Correction], start_s: Ints) -> dict[str, MinutePower]:
    """Return the (n, 60) kW that `corrections` state for the hours `start_s`, NaN elsewhere.

    A later correction overrides an earlier one. `other` is the remainder, so it has no labels.
    """
    labels_kw: dict[str, MinutePower] = {}
    shape = (len(start_s), MINUTES_PER_HOUR)
    for correction in corrections:
        hours = np.flatnonzero(correction.find_hours(start_s))
        indices = (start_s[hours, None] - correction.start_s) // MINUTE_S + np.arange(shape[1])
        rows, minutes = np.nonzero((indices >= 0) & (indices < len(correction.kw)))
        stated_kw = correction.kw[indices[rows, minutes]]
        for name, kw in ((correction.replaced, 0), (correction.appliance, stated_kw)):
            if name and name != OTHER and len(hours):
                if name not in labels_kw:
                    labels_kw[name] = np.full(shape, np.nan, np.float32)
                labels_kw[name][hours[rows], minutes] = kw
    return labels_kw


def apply_corrections(
    split_kw: dict[str, MinutePower],
    home: HomeHours,
    corrections: Iterable[Correction],
    absent: Collection[str] = (),
) -> dict[str, MinutePower]:
    """Return the (n, 60) `split_kw` of `home` with the power that `corrections` state.

    Each minute keeps its sum and its submeters' values. Power that a correction releases goes to
    `other`. Power that it needs comes from the uncorrected estimates, in proportion.
    """
    labels_kw = build_labels(corrections, home.start_s)
    if not labels_kw:
        return split_kw
    names, measured_kw = list(split_kw), home.get_minutes().measured_kw
    kw = np.stack(list(split_kw.values()))
    unknown = np.full(kw.shape[1:], np.nan, np.float32)
    stated_kw = np.stack(
        [unknown if name in absent else labels_kw.get(name, unknown) for name in names]
    )
    is_estimated = np.isnan(
        [unknown if name == OTHER else measured_kw.get(name, unknown) for name in names]
    )
    is_stated = is_estimated & ~np.isnan(stated_kw)
    is_free = is_estimated & ~is_stated
    stated_kw = np.where(is_stated, stated_kw, 0)
    available_kw, total_stated_kw = (kw * is_estimated).sum(axis=0), stated_kw.sum(axis=0)
    rest_kw, free_kw = np.maximum(available_kw - total_stated_kw, 0), (kw * is_free).sum(axis=0)
    corrected_kw = np.where(is_free, kw * np.minimum(rest_kw / (free_kw + 1e-9), 1), kw)
    stated_kw *= np.minimum(available_kw / (total_stated_kw + 1e-9), 1)
    corrected_kw = np.where(is_stated, stated_kw, corrected_kw)
    corrected_kw[names.index(OTHER)] += np.maximum(rest_kw - free_kw, 0)
    return dict(zip(names, np.where(is_stated.any(axis=0), corrected_kw, kw), strict=True))


def confirm_run(run: Run, corrections: Iterable[Correction]) -> Run:
    """Return `run`, with `CONFIRMED_CONFIDENCE` if it is estimated and a correction names it."""
    is_named = any(
        correction.appliance == run.appliance and correction.overlaps_span(run.start_s, run.end_s)
        for correction in corrections
    )
    return (
        replace(run, confidence=CONFIRMED_CONFIDENCE) if is_named and not run.is_measured else run
    )


def estimate_span_kw(
    load_kw: Floats,
    split_kw: Mapping[str, Floats],
    span: slice,
    appliance: str,
    fixed: Collection[str],
) -> Floats32:
    """Return the power of `appliance` in the minutes `span`, in which a user says that it ran.

    That is the load above its level before or after `span`, without the categories `fixed` and
    those that ran at the same time. `load_kw` and each array of `split_kw` are by minute.
    """

    def compute_excess_kw(excluded: Iterable[str]) -> Floats:
        kw = load_kw - sum(np.nan_to_num(split_kw[name]) for name in excluded)
        sides = (kw[: span.start][-BACKGROUND_MINUTES:], kw[span.stop :][:BACKGROUND_MINUTES])
        levels_kw = [np.nanmedian(side) for side in sides if not np.isnan(side).all()]
        excess_kw: Floats = np.fmax(kw[span] - min(levels_kw, default=np.fmin.reduce(kw[span])), 0)
        return excess_kw

    names = [name for name in split_kw if name not in (appliance, OTHER)]
    excluded = [name for name in names if name in fixed]
    min_energy = MIN_CONFUSED_FRACTION * compute_excess_kw(excluded).sum()
    for name in names:
        kw = np.nan_to_num(split_kw[name][span])
        is_brief = kw.max() > MIN_CONCURRENT_KW and 4 * np.median(kw) < kw.max()
        if name not in fixed and is_brief and kw.sum() < min_energy:
            excluded.append(name)
    estimated_kw = split_kw[appliance][span] if appliance in split_kw else 0
    return np.fmax(compute_excess_kw(excluded), estimated_kw).astype(np.float32)
