"""The view model of the corrections on the page of a day."""

from dataclasses import dataclass

from loadlens.config.homes import HomeConfig
from loadlens.config.settings import Config
from loadlens.estimation.activity import HomeActivity
from loadlens.estimation.adapted_models import is_adaptable
from loadlens.estimation.home_models import get_home_model
from loadlens.estimation.span_corrections import list_correctable_categories
from loadlens.models.corrections import Correction
from loadlens.store.corrections import AdaptationRecord, read_adaptation
from loadlens.store.database import Db
from loadlens.store.sites import Site


@dataclass(frozen=True)
class CorrectionView:
    """What the forms offer, and the corrections that overlap the day."""

    categories: list[str]  # estimated and not absent, with `other` last
    absent: list[str]
    corrections: list[Correction]  # newest first
    total_count: int  # on all days
    can_adapt: bool
    adaptation: AdaptationRecord | None  # None unless the home uses an adapted model


def build_correction_view(
    db: Db, config: Config, site: Site, activity: HomeActivity, from_s: int, until_s: int
) -> CorrectionView | None:
    """Build the view for the day [from_s, until_s). None if `config` does not have the home."""
    home_model, entry = get_home_model(db, config, site), config.find_entry(site.id, site.source)
    if home_model is None or not isinstance(entry, HomeConfig):
        return None
    day = activity.get_slice(from_s, until_s)
    has_load = activity.load_kw[day] >= 0
    measured = {
        name
        for name, is_measured in activity.is_measured.items()
        if is_measured[day].sum() > 0.9 * has_load.sum()
    }
    record = read_adaptation(db, site.key)
    return CorrectionView(
        categories=[
            name for name in list_correctable_categories(home_model) if name not in measured
        ],
        absent=sorted(home_model.absent),
        corrections=[
            c for c in reversed(home_model.corrections) if c.overlaps_span(from_s, until_s)
        ],
        total_count=len(home_model.corrections),
        can_adapt=entry.adapt and is_adaptable(home_model.model),
        adaptation=record if record and record.model == home_model.model.name else None,
    )
