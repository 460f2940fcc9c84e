"""Calibration of a model on the submeters and corrections of a stored home."""

from dataclasses import replace

import numpy as np

from loadlens.config.homes import HomeConfig
from loadlens.config.settings import Config
from loadlens.errors import InputError
from loadlens.estimation.adapted_models import is_adaptable
from loadlens.models.appliances.calibration import MIN_LABELLED_HOURS, calibrate_model
from loadlens.models.appliances.home_adaptation import adapt_model
from loadlens.models.appliances.model import ApplianceModel
from loadlens.models.appliances.model_file import load_model
from loadlens.models.submeters import merge_submeters
from loadlens.pipeline.adaptation_process import read_labelled_history
from loadlens.store.database import Db
from loadlens.store.sites import Site


def calibrate_stored_home(
    db: Db, config: Config, site: Site, model: ApplianceModel | None
) -> tuple[ApplianceModel, list[str]]:
    """Return `model` fitted to the home `site`, and the categories that were fitted.

    `model` defaults to the home's model in `config`. Submeters with too few hours are skipped, and
    corrections are used where they help. Raises `InputError` if that leaves nothing.
    """
    entry = config.find_entry(site.id, site.source)
    if not isinstance(entry, HomeConfig):
        raise InputError(f"the config has no home {site.id!r}; add it again, or choose another")
    model = model or load_model(entry.model or config.model)
    home, corrections = read_labelled_history(db, site)
    home = merge_submeters(home, model.categories, entry.absent)
    measured_kwh = {
        name: kwh
        for name, kwh in home.measured_kwh.items()
        if np.count_nonzero(~np.isnan(home.mains_kwh + kwh)) >= MIN_LABELLED_HOURS
    }
    names = list(measured_kwh)
    if names:
        model = calibrate_model(model, replace(home, measured_kwh=measured_kwh))
    if corrections and is_adaptable(model):
        adaptation = adapt_model(model, home, corrections, entry.absent, use_submeters=False)
        model = adaptation.model or model
        names += [name for name in adaptation.categories if name not in names]
    if not names:
        raise InputError(
            f"home {site.id!r} has no submeter with {MIN_LABELLED_HOURS} hours, and its "
            f"{len(corrections)} corrections do not improve the model; record for longer, or "
            "correct more runs on the page"
        )
    return model, names
