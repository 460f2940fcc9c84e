"""Appliance energy and building habits from smart-meter readings.

This module exports the documented API (docs/python-api.md). Each name is imported on first use.
"""

lazy from loadlens.errors import InputError
lazy from loadlens.files.buildings import read_records
lazy from loadlens.files.homes import read_homes
lazy from loadlens.files.options import ReadOptions
lazy from loadlens.models.appliances.evaluation import cross_validate
lazy from loadlens.models.appliances.history import split_home
lazy from loadlens.models.appliances.model_file import load_model, save_model
lazy from loadlens.models.appliances.training import train_model
lazy from loadlens.models.habits.analysis import analyse
lazy from loadlens.models.habits.settings import HabitSettings
lazy from loadlens.models.habits.wording import sentence
lazy from loadlens.pipeline.frames import (
    detect_runs,
    disaggregate,
    fit_baseline,
    mine_rules,
    summarize_homes,
)
lazy from loadlens.simulator.homes import simulate_home
lazy from loadlens.solvers import SparseCoder, generic_rules
lazy from loadlens.solvers.dictionary import learn_bases
lazy from loadlens.solvers.group_lasso import GroupSparseCoder
lazy from loadlens.solvers.mining import Thresholds, all_rules

__version__ = "0.1.0"

__all__ = [
    "GroupSparseCoder",
    "HabitSettings",
    "InputError",
    "ReadOptions",
    "SparseCoder",
    "Thresholds",
    "__version__",
    "all_rules",
    "analyse",
    "cross_validate",
    "detect_runs",
    "disaggregate",
    "fit_baseline",
    "generic_rules",
    "learn_bases",
    "load_model",
    "mine_rules",
    "read_homes",
    "read_records",
    "save_model",
    "sentence",
    "simulate_home",
    "split_home",
    "summarize_homes",
    "train_model",
]


def __dir__() -> list[str]:
    return __all__
