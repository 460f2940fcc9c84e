"""Classifies input files as home data or building data."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from loadlens.errors import InputError
from loadlens.files import diagnostics
from loadlens.files.homes import is_home_table, iter_home_hours
from loadlens.files.number_parsing import is_numeric_column
from loadlens.files.options import ReadOptions
from loadlens.files.role_names import is_tidy
from loadlens.files.sources import list_sources
from loadlens.files.table import Table
from loadlens.models.calendar import get_hour_of_week
from loadlens.models.homes import HomeHours

MAX_HOME_NUMERIC_COLUMNS = 4  # such as consumption, generation, cost and temperature
# Between these mean loads, the ratio of weekend load to weekday load decides.
TYPICAL_HOME_KW, MAX_HOME_KW = 2.5, 8
MAX_WORKPLACE_WEEKEND_RATIO = 0.8
WEEKEND_START_HOUR = 5 * 24


def is_home_data(paths: Sequence[Path], options: ReadOptions) -> bool:
    """Return whether `paths` contain homes, from a sample of the first two files.

    A utility's export and a building's table often have the same headers, so the load decides.
    """
    tables = [Table(path, options, for_homes=True) for path in list_sources(paths)[:2]]
    if any(map(is_tidy, tables)):
        return True
    first = tables[0]
    has_home_headers = is_home_table(first)
    numeric_column_count = sum(
        is_numeric_column(first.sample.to_series(column)) for column in first.value_columns
    )
    if numeric_column_count > MAX_HOME_NUMERIC_COLUMNS and not has_home_headers:
        return False
    level = diagnostics.logger.level
    diagnostics.logger.setLevel(logging.ERROR)  # the full read logs the same diagnostics
    try:
        home = next(
            iter_home_hours((table.copy_with_frames([table.sample]) for table in tables), "one")
        )
    except InputError, StopIteration:
        return has_home_headers
    finally:
        diagnostics.logger.setLevel(level)
    return has_home_headers if np.isnan(home.mains_kwh).all() else _has_residential_load(home)


def _has_residential_load(home: HomeHours) -> bool:
    is_valid = ~np.isnan(home.mains_kwh)
    kw = home.mains_kwh[is_valid]
    is_weekend = get_hour_of_week(home.start_s + home.offset_s)[is_valid] >= WEEKEND_START_HOUR
    if kw.mean() <= TYPICAL_HOME_KW or kw.mean() > MAX_HOME_KW or len(set(is_weekend)) < 2:
        return bool(kw.mean() <= MAX_HOME_KW)
    return bool(kw[is_weekend].mean() > MAX_WORKPLACE_WEEKEND_RATIO * kw[~is_weekend].mean())
