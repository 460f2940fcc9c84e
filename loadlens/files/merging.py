"""Merging of the series of one variable from several files, and of duplicate columns and rows."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from loadlens.files.diagnostics import format_clock_time
from loadlens.files.grid import get_file_stem
from loadlens.files.header_patterns import is_generic_header, normalize_header, split_unit
from loadlens.files.series import ROW_FIELDS, Series, is_known
from loadlens.files.table import Table

MAX_CONFLICT_FRACTION = 0.25  # with more conflicts, the rows come from different meters
EXPORT_SUFFIX_PATTERN = re.compile(r"[ _-]*((19|20)\d\d([ _-]?\d\d){1,5}|\(\d+\))")


def name_points_by_file(parts: list[Series], *, for_homes: bool) -> list[Series]:
    """Return `parts`, named after their files where equal headers stand for different points.

    That is the case if two files cover the same time, unless their values show them to be
    overlapping exports of one point.
    """
    groups: dict[str, list[Series]] = {}
    for part in parts:
        is_named = (
            not is_generic_header(part.variable.header)
            if for_homes
            else part.variable.assigned_name
        )
        if not (is_named or part.table.has_labels):
            groups.setdefault(normalize_header(split_unit(part.variable.header)[0]), []).append(
                part
            )
    renamed = {}
    for group in groups.values():
        group.sort(key=lambda part: part.time_s[0])
        if any(_are_different_points(*pair, for_homes) for pair in pairwise(group)):
            for part in group:
                header = "" if is_generic_header(part.variable.header) else part.variable.header
                variable = part.variable._replace(
                    header=f"{get_point_name(part.table)} {header}".strip()
                )
                renamed[id(part)] = replace(part, variable=variable)
    return [renamed.get(id(part), part) for part in parts]


def get_point_name(table: Table) -> str:
    """Return the name of the file of `table`, without the date or number of the export."""
    stem = get_file_stem(table.grid.path)
    return EXPORT_SUFFIX_PATTERN.sub("", stem).strip(" _-") or "value"


def _are_different_points(first: Series, second: Series, for_homes: bool) -> bool:
    """`first` starts no later than `second`."""
    if first.table is second.table or get_point_name(first.table) == get_point_name(second.table):
        return False
    is_generic = is_generic_header(first.variable.header) and not for_homes
    if first.variable.unit != second.variable.unit or first.values.dtype != second.values.dtype:
        return is_generic
    lengths_s = [np.ptp(series.time_s) for series in (first, second)]
    overlap_s = min(first.time_s[-1], second.time_s[-1]) - second.time_s[0]
    if overlap_s <= 0.5 * min(lengths_s) or (first.step_s != second.step_s and not is_generic):
        return False
    _, rows, other_rows = np.intersect1d(first.time_s, second.time_s, return_indices=True)
    is_conflict = (first.values[rows] != second.values[other_rows]) & is_known(first.values[rows])
    is_conflict &= is_known(second.values[other_rows])
    if is_generic and overlap_s >= 0.95 * max(lengths_s):
        return True
    if not len(rows):  # change-of-value logs, or else one table's rows in random parts
        return is_generic or bool((first.time_s % 60).any())
    return bool(is_conflict.sum() > max(MAX_CONFLICT_FRACTION * len(rows), 1))


def merge_series(parts: Iterable[Series]) -> list[Series]:
    """Merge the `parts` of each variable, such as monthly exports, and deduplicate their times."""
    groups: dict[object, list[Series]] = {}
    for part in parts:
        header, unit, assigned_name = part.variable
        name = (
            normalize_header(split_unit(assigned_name or header)[0]),
            normalize_header(header) if assigned_name else "",
        )
        coarse_step_s = part.step_s if part.step_s in (300, 600, 900, 1800, 3600) else None
        key = (name, unit, part.stamp_at_end, part.values.dtype, coarse_step_s)
        group = groups.setdefault(key, [])
        if group and group[-1].table is part.table:
            part = _select_finer_column(group.pop(), part)
        group.append(part)
    return [_deduplicate_times(_concatenate_series(group)) for group in groups.values()]


def _select_finer_column(*pair: Series) -> Series:
    """Return the finer of two columns with the same header that hold the same energy."""
    coarse, fine = sorted(pair, key=lambda series: int(is_known(series.values).sum()))
    if object not in (coarse.values.dtype, fine.values.dtype):
        is_finer = is_known(fine.values).sum() >= 2 * is_known(coarse.values).sum()
        if np.array_equal(coarse.numbers, fine.numbers, equal_nan=True) or (
            is_finer and np.isclose(np.nansum(coarse.numbers), np.nansum(fine.numbers), rtol=0.05)
        ):
            return fine
    raise fine.table.grid.make_error(
        f"two columns are called {fine.quoted_header}. Rename or delete one"
    )


def _drop_zero_blocks(series: Series) -> Series:
    """Drop the blocks of zeros, such as a home's unused export, that repeat other blocks' times."""
    times_s, counts = np.unique(series.time_s, return_counts=True)
    if series.values.dtype == object or np.median(counts) < 2 or len(times_s) < 24:
        return series
    block_ids = np.empty(len(series.time_s), np.int64)
    order = np.argsort(series.lines, kind="stable")
    block_ids[order] = np.cumsum(series.time_s[order] == series.time_s[order[0]])
    has_reading = np.bincount(block_ids, np.abs(np.nan_to_num(series.numbers))) > 0
    remaining = series.select_rows(has_reading[block_ids])
    return remaining if len(np.unique(remaining.time_s)) == len(times_s) else series


def _concatenate_series(parts: list[Series]) -> Series:
    if len(parts) == 1:
        return parts[0]
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts]) for name in ROW_FIELDS
    }
    step_s = max(parts, key=lambda part: len(part.time_s)).step_s
    return replace(parts[-1], **joined, step_s=step_s)


def _deduplicate_times(series: Series) -> Series:
    """Keep the last non-missing value at each time, since a later export is more complete."""
    if (series.time_s[1:] > series.time_s[:-1]).all():
        return series
    series = _drop_zero_blocks(series)
    known = is_known(series.values)
    order = np.lexsort((known, series.is_repeated_hour, series.time_s))
    series, known = series.select_rows(order), known[order]
    replaced = (np.diff(series.time_s) == 0) & (
        series.is_repeated_hour[1:] == series.is_repeated_hour[:-1]
    )
    conflicts = np.flatnonzero(replaced & known[:-1] & (series.values[1:] != series.values[:-1]))
    if len(conflicts):
        row = conflicts[0] + 1
        time_text = format_clock_time(series.time_s[row] + series.offset_s[row])
        problem = f"{series.quoted_header} has different values for {time_text}"
        if len(conflicts) > max(MAX_CONFLICT_FRACTION * known.sum(), 1):
            role = "home" if series.table.for_homes else "variable"
            raise series.table.grid.make_error(
                f"{problem} ({len(conflicts)} conflicts in total). If a column identifies "
                f"each row's {role}, give --column {role}=HEADER. If the file has several blocks, "
                "such as import and export, delete all but one",
                series.lines[row],
            )
        series.table.diagnostics.warn_once(
            "repeat", f"{problem}; the later row is used (line {series.lines[row]})"
        )
    return series.select_rows(np.append(~replaced, True))
