"""The protocol that every disaggregation method implements, and the options of training."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from numpy.typing import NDArray

from loadlens.arrays import Floats, Floats32
from loadlens.models.appliances.windows import Windows

OTHER = "other"

type NamedArrays = Mapping[str, NDArray[Any]]
type ProgressCallback = Callable[[str, int, int], None]  # stage, completed steps, total steps


class Estimator(Protocol):
    """A trained method. `ApplianceModel` applies submeters and scales its output to mains."""

    @property
    def categories(self) -> tuple[str, ...]:
        """The k category names, with `other` last."""

    def estimate_categories(
        self, windows: Windows, absent: Collection[str], latest: bool
    ) -> Floats:
        """Return non-negative (k, m, n) estimates, or (k, m, 1) for the last column if `latest`.

        Only the ratios between the categories of an hour are used. `absent` names the categories
        that the home lacks. A row's result depends neither on other rows nor on its padding.
        """

    def compute_weekly_bounds(self, windows: Windows, totals_kwh: Floats) -> tuple[Floats, Floats]:
        """Return the lower and upper 80% bounds, in kWh, of the (k, m) row totals `totals_kwh`."""

    def to_arrays(self) -> NamedArrays:
        """Return all state except `categories`. The keys are part of the model file format."""


@runtime_checkable
class MinuteEstimator(Estimator, Protocol):
    """An estimator that also resolves the minutes of an hour."""

    def estimate_minutes(self, windows: Windows, absent: Collection[str]) -> Floats32:
        """Return (k, m, n, 60) shares of what the submeters leave of mains."""


def ignore_progress(stage: str, completed: int, total: int) -> None:
    """Discard a progress report. This is the default `ProgressCallback`."""


@dataclass(frozen=True)
class TrainingOptions:
    """Options that apply to the training of every method."""

    seed: int = 0
    bases: int | None = None  # per category; None selects the method's default
    rounds: int = 50  # maximum number of discriminative rounds
    search: bool = True  # whether to tune hyperparameters on validation homes
    supplementary: frozenset[str] = frozenset()  # names of homes excluded from validation
    progress: ProgressCallback = ignore_progress
