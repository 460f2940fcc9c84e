"""The model and the absent categories with which each home is estimated."""

from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from pathlib import Path

from loadlens.config.homes import HomeConfig
from loadlens.config.settings import Config
from loadlens.errors import InputError
from loadlens.estimation.adapted_models import decode_adapters
from loadlens.models.appliances.model import ApplianceModel
from loadlens.models.appliances.model_file import load_model
from loadlens.models.corrections import Correction
from loadlens.models.runs import RUN_RULES
from loadlens.store.corrections import read_adaptation, read_adapters, read_corrections
from loadlens.store.database import Db
from loadlens.store.sites import Site

# Increase this if a release estimates differently with the same model file.
ESTIMATION_VERSION = 1

type Models = dict[Path | None, ApplianceModel]

# The worker, the page and the sinks share the models of the config that was loaded last.
_loaded: tuple[Config, Models] | None = None


@dataclass(frozen=True)
class HomeModel:
    """Everything, other than its readings, on which a home's estimates depend."""

    model: ApplianceModel
    absent: frozenset[str]
    # Not in `fingerprint`, because a correction enqueues the weeks that it changes.
    corrections: tuple[Correction, ...] = ()

    @property
    def fingerprint(self) -> str:
        """A digest that changes if stored estimates must be recomputed."""
        return _compute_fingerprint(self.model.name, self.absent)


def load_models(config: Config) -> Models:
    """Load every model in `config`, by path, so that an invalid one raises at startup."""
    global _loaded
    if (loaded := _loaded) and loaded[0] is config:
        return loaded[1]
    paths = {home.model or config.model for home in config.home}
    models = {path: load_model(path) for path in paths}
    for index, home in enumerate(config.home):
        try:
            models[home.model or config.model].validate_absent(home.absent)
        except InputError as error:
            raise InputError(f"home[{index}].absent: {error}") from None
    _loaded = config, models
    return models


def get_home_model(db: Db, config: Config, site: Site) -> HomeModel | None:
    """Return the model of the stored `site`, or None if `config` has no such home."""
    entry = config.find_entry(site.id, site.source)
    if not isinstance(entry, HomeConfig):
        return None
    model = load_models(config)[entry.model or config.model]
    record = read_adaptation(db, site.key) if entry.adapt else None
    if record and record.model and record.initial_model == model.name:
        model = decode_adapters(model, record.model, read_adapters(db, site.key))
    return HomeModel(model, entry.absent, tuple(read_corrections(db, site.key)))


@lru_cache(maxsize=256)
def _compute_fingerprint(model_name: str, absent: frozenset[str]) -> str:
    # A model's name contains a hash of its parameters.
    inputs = (ESTIMATION_VERSION, model_name, sorted(absent), RUN_RULES)
    return sha256(repr(inputs).encode()).hexdigest()[:16]
