"""A building's records from files."""

from collections.abc import Iterable, Iterator, Mapping
from math import inf
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from loadlens.arrays import Bools, Ints
from loadlens.errors import InputError
from loadlens.files import limits
from loadlens.files.diagnostics import quote_value, quote_values
from loadlens.files.grid import LINE_COLUMN, factorize
from loadlens.files.header_patterns import (
    HEADER_UNITS,
    is_generic_header,
    normalize_header,
    split_bracketed_unit,
    split_unit,
)
from loadlens.files.merging import get_point_name, merge_series, name_points_by_file
from loadlens.files.number_parsing import SPREADSHEET_ERROR_PATTERN, is_numeric_column
from loadlens.files.options import DEFAULT_OPTIONS, ReadOptions
from loadlens.files.quantities import Quantity, get_declared_quantity
from loadlens.files.readings import convert_rows, meter_columns
from loadlens.files.series import Series, build_series, group_rows_by_label, is_known
from loadlens.files.sources import Sources, list_sources
from loadlens.files.table import Table, Variable, check_options_used
from loadlens.files.time_columns import RowTimes
from loadlens.files.windows import StreamColumn, meter_in_windows
from loadlens.metering.aggregation import BucketTiming
from loadlens.metering.records import compute_record_value
from loadlens.models.buildings import TEXT, Column, Records
from loadlens.models.calendar import get_hour_phase_s
from loadlens.models.readings import HOUR_S, QUARTER_S, Stream, StreamKind

MAX_STATE_COUNT = 20  # with fewer distinct numbers, a column may be text such as off, 1, 2


class ResampledColumn(NamedTuple):
    """One variable's value in each period that has one."""

    start_s: Ints
    values: Column
    estimated: Bools | None = None


def read_records(
    paths: Sources,
    options: ReadOptions = DEFAULT_OPTIONS,
    period_s: int | None = None,
    expected: Mapping[str, str | None] | None = None,
) -> Records:
    """Read the variables in `paths`, joined on time and resampled to `period_s` (900 or 3600).

    If `period_s` is None, series with identical timestamps are not resampled. `expected` maps the
    only variables to read to TEXT, or to the default unit for a column that declares none.
    """
    return build_records(
        [Table(path, options, for_homes=False) for path in list_sources(paths)], period_s, expected
    )


def build_records(
    tables: list[Table], period_s: int | None, expected: Mapping[str, str | None] | None = None
) -> Records:
    """Return the records of `read_records` from `tables` that are already open."""
    options = tables[0].options
    if not any(table.has_time for table in tables) and period_s is None:
        return _build_untimed_records(tables)
    for table in tables:
        if not table.has_time:
            raise table.grid.make_error(
                "no timestamp column. Name it with --column timestamp=HEADER, or give the "
                "first row's time with --first-time and the seconds between rows with --step"
            )
    parts = [series for table in tables for series in _iter_series(table, expected)]
    all_series = merge_series(name_points_by_file(parts, for_homes=False))
    check_options_used(tables)
    if expected and not all_series:
        raise tables[0].grid.make_error(
            f"none of {quote_values(tables[0].grid.headers)} is one of the building's variables, "
            f"{quote_values(list(expected))}. Pair them with --column VARIABLE=HEADER"
        )
    if not all_series:
        raise InputError(f"{tables[0].grid.path}: the file has timestamps but no values.")
    quantities = [
        None if s.values.dtype == object else get_declared_quantity(s) for s in all_series
    ]
    names = _build_variable_names([series.variable for series in all_series])
    units = {
        name: unit
        for name, series, quantity in zip(names, all_series, quantities, strict=True)
        if (unit := _get_record_unit(series.variable, quantity))
    }
    first = all_series[0]
    has_register = any(quantity and quantity.kind == "register" for quantity in quantities)
    skip_resampling = not (period_s or has_register or first.table.is_home_assistant) and all(
        np.array_equal(s.time_s, first.time_s) and s.stamp_at_end == first.stamp_at_end
        for s in all_series
    )
    if skip_resampling:
        start_s = (first.time_s - (first.step_s or 0) * first.stamp_at_end).astype(np.int64)
        columns = {
            name: series.numbers * quantity.scale_to_kilo if quantity else series.values
            for name, series, quantity in zip(names, all_series, quantities, strict=True)
        }
        step_s = max(round(first.step_s), 1) if first.step_s else None
        return Records(columns, units, start_s, first.get_offsets_s(start_s), step_s)
    is_hourly = all((series.step_s or 0) >= HOUR_S for series in all_series)
    period_s = period_s or (HOUR_S if is_hourly else QUARTER_S)
    phase_s = get_hour_phase_s(options.timezone) if options.timezone else int(-first.offset_s[0])
    timing = BucketTiming(period_s, phase_s // QUARTER_S * QUARTER_S % period_s)
    last_row_s = max(s.time_s.max(initial=0) - s.stamp_at_end for s in all_series)
    end_s = timing.floor_to_bucket(last_row_s) + period_s
    resampled = [
        _resample_series(*pair, timing, end_s) for pair in zip(all_series, quantities, strict=True)
    ]
    return _join_columns(list(zip(names, resampled, strict=True)), units, first, period_s)


def _read_whole_table(table: Table) -> tuple[pl.DataFrame, RowTimes | None]:
    frames, times, cell_count = [], [], 0
    for frame, frame_times in table.iter_timed_frames():
        frames.append(_compact_frame(table, frame))
        if frame_times:
            times.append(frame_times._replace(offset_s=frame_times.offset_s.astype(np.float32)))
        cell_count += frame.height * frame.width
        if cell_count > limits.MAX_SITE_CELLS:
            limit = f"over {limits.MAX_SITE_CELLS} cells"
            raise table.grid.make_error(f"{limit}. Read a shorter period")
    parts = zip(*times, strict=True)
    joined = [None if part[0] is None else np.concatenate(part) for part in parts]
    return pl.concat(frames, how="vertical_relaxed"), RowTimes(*joined) if times else None  # type: ignore[arg-type]


def _compact_frame(table: Table, frame: pl.DataFrame) -> pl.DataFrame:
    """Return `frame` without the text of its parsed times and of its plain numbers."""
    replacements = [
        pl.lit(None).alias(str(column))
        for column in (table.time_columns.indices if table.time_columns else ())
    ]
    if table.grid.separator == "," and not table.options.decimal:
        for cells in map(frame.to_series, table.value_columns):
            numbers = cells.cast(pl.Float64, strict=False)
            if numbers.count() == cells.count() and numbers.n_unique() > MAX_STATE_COUNT:
                replacements.append(pl.lit(numbers))
    # Frames with different zones cannot be concatenated.
    frame = frame.with_columns(pl.selectors.datetime().dt.replace_time_zone(None))
    return frame.with_columns(*replacements, pl.col(LINE_COLUMN).cast(pl.UInt32))


def _parse_columns(
    table: Table,
    frame: pl.DataFrame,
    label: tuple[str, str],
    expected: Mapping[str, str | None] | None = None,
) -> Iterator[tuple[Variable, Column]]:
    for column in table.value_columns:
        cells, variable = frame.to_series(column), table.get_variable(column, label)
        if variable is None or cells.dtype.is_temporal():
            continue
        name = _match_expected_name(table, variable, expected) if expected else None
        if expected and name is None:
            continue
        default_unit = expected[name] if expected and name else None
        values: Column
        if default_unit != TEXT and (default_unit or is_numeric_column(cells)):
            values = table.number_parser.parse_column(
                frame, column, strict=not table.is_home_assistant
            )
            if cells.dtype == pl.Float64:  # release the original, as `values` is a copy
                frame.replace_column(
                    column, pl.repeat(None, len(frame), eager=True).alias(cells.name)
                )
            if not table.grid.headers[column] and (np.diff(values) == 1).all():
                continue  # an index column written by pandas or R
        else:
            values = _normalize_states(cells.cast(pl.String), table.is_home_assistant)
        unit = variable.unit or table.number_parser.cell_units.get(column)
        is_overridden = table.options.unit and default_unit in (*HEADER_UNITS, "")
        unit = unit or (None if is_overridden or default_unit == TEXT else default_unit)
        yield Variable(variable.header, unit, name or variable.assigned_name), values


def _normalize_states(cells: pl.Series, is_home_assistant: bool) -> Column:
    """Return `cells` with variants such as `HIGH` and `high.` mapped to the most frequent one."""
    uniques, codes = factorize(cells)
    texts = uniques.str.strip_chars().str.normalize("NFC")
    missing_states = "|unavailable|unknown" if is_home_assistant else ""
    text = pl.col("text")
    folded = text.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
    group_key = pl.when(text.str.len_chars() > 1).then(folded).otherwise(text)
    most_common = text.sort_by("count", "text").last().over(group_key)
    spellings = pl.DataFrame({"text": texts, "count": np.bincount(codes)})
    is_valid = ~text.str.contains(f"^(|{SPREADSHEET_ERROR_PATTERN}{missing_states})$")
    return spellings.select(pl.when(is_valid).then(most_common)).to_series().to_numpy()[codes]


def _match_expected_name(table: Table, variable: Variable, names: Iterable[str]) -> str | None:
    source_name = variable.assigned_name or variable.header
    spellings: tuple[str, ...] = (
        normalize_header(source_name),
        normalize_header(split_unit(source_name)[0]),
        normalize_header(source_name.partition(".")[2]),
    )
    if is_generic_header(source_name):
        spellings = (normalize_header(get_point_name(table)), *spellings)
    name = next(
        (n for spelling in spellings for n in names if normalize_header(n) == spelling), None
    )
    if name is None:
        table.diagnostics.warn_once(
            source_name,
            f"{quote_value(source_name)} is not a variable of the building (see --column)",
        )
    return name


def _iter_series(table: Table, expected: Mapping[str, str | None] | None) -> Iterator[Series]:
    frame, times = _read_whole_table(table)
    assert times
    label_ids = table.encode_labels(frame) if table.has_labels else np.zeros(1, np.int64)
    labels = list(table.labels)
    for label, rows in group_rows_by_label(label_ids):
        label_frame = frame[rows] if table.has_labels else frame
        columns = _parse_columns(table, label_frame, labels[label], expected)
        yield from build_series(
            table, times.select_rows(rows), label_frame[LINE_COLUMN].to_numpy(), columns
        )


def _build_untimed_records(tables: list[Table]) -> Records:
    """Concatenate `tables` without timestamps, which must have the same columns."""
    parts: list[dict[str, Column]] = []
    units: dict[str, str] = {}
    for table in tables:
        pairs = list(_parse_columns(table, _read_whole_table(table)[0], ("", "")))
        names = _build_variable_names([variable for variable, _ in pairs])
        if len(set(names)) < len(names):
            duplicate = quote_value(next(name for name in names if names.count(name) > 1))
            raise table.grid.make_error(f"two columns are called {duplicate}. Rename or delete one")
        named = list(zip(names, pairs, strict=True))
        units |= {name: variable.unit for name, (variable, _) in named if variable.unit}
        parts.append({name: values for name, (_, values) in named if is_known(values).any()})
        if not parts[-1]:
            raise table.grid.make_error("the file has no values. Export it again")
        if _get_dtype_kinds(parts[-1]) != _get_dtype_kinds(parts[0]):
            raise table.grid.make_error(
                f"files without timestamps must have the same columns, "
                f"and the first has {quote_values(list(parts[0]))}"
            )
    check_options_used(tables)
    columns: dict[str, Any] = {n: np.concatenate([part[n] for part in parts]) for n in parts[0]}
    return Records(columns, units)


def _get_dtype_kinds(columns: Mapping[str, Column]) -> dict[str, str]:
    return {name: values.dtype.kind for name, values in columns.items()}


def _build_variable_names(variables: list[Variable]) -> list[str]:
    """Return the headers without bracketed units, unless that would make two names equal."""
    full_names = [variable.assigned_name or variable.header for variable in variables]
    short_names = [split_bracketed_unit(name)[0] or name for name in full_names]
    ambiguous_names = {
        name
        for name, full_name in zip(short_names, full_names, strict=True)
        if full_names.count(full_name) < short_names.count(name)
    }
    return [
        full_name if name in ambiguous_names else name
        for name, full_name in zip(short_names, full_names, strict=True)
    ]


def _get_record_unit(variable: Variable, quantity: Quantity | None) -> str | None:
    if quantity:
        return "kW" if quantity.kind == "power" else "kWh"
    return variable.unit


def _resample_series(
    series: Series, quantity: Quantity | None, timing: BucketTiming, end_s: float
) -> ResampledColumn:
    if series.is_repeated_hour.any():
        series = series.select_rows(~series.is_repeated_hour)
    is_held = series.table.is_home_assistant or (
        quantity and quantity.kind == "power" and series.is_sparse_change_log
    )
    if (series.step_s or 0) > 1.1 * HOUR_S and quantity and not is_held:
        raise series.table.grid.make_error(
            f"{series.quoted_header} has a row every {(series.step_s or 0) / HOUR_S:g} hours. "
            "Export it with a row every hour or finer"
        )
    kind: StreamKind = "state" if series.values.dtype == object else "gauge"
    kind, scale = (quantity.kind, quantity.scale_to_kilo) if quantity else (kind, 1.0)
    stream = Stream(series.quoted_header, kind, signed=kind in ("power", "interval"))
    if quantity or (series.step_s or inf) <= 1.1 * HOUR_S:
        buckets = meter_in_windows([[StreamColumn(series, stream, scale)]], timing)[stream.channel]
    else:
        readings = convert_rows(series, stream)
        if not readings.stream.max_gap_s:
            # A change-of-value log ends at its last change, so move its offline marker to the end.
            readings.time_s[-1:] = np.maximum(readings.time_s[-1:], end_s)
        buckets = meter_columns([readings], series, timing)[stream.channel]
    values, is_valid = compute_record_value(kind, buckets.value, buckets.coverage, timing.bucket_s)
    return ResampledColumn(buckets.start_s[is_valid], values[is_valid], buckets.estimated[is_valid])


def _join_columns(
    parts: list[tuple[str, ResampledColumn]],
    units: dict[str, str],
    reference_series: Series,
    period_s: int,
) -> Records:
    # With return_counts, np.unique sorts instead of hashing, which is several times faster.
    start_s, _ = np.unique(np.concatenate([p.start_s for _, p in parts]), return_counts=True)
    if len(start_s) * len(parts) > limits.MAX_SITE_CELLS:
        raise reference_series.table.grid.make_error(
            f"over {limits.MAX_SITE_CELLS} cells. Read a shorter period"
        )
    columns: dict[str, Column] = {}
    estimated: dict[str, Bools] = {}
    for name, part in parts:
        is_text = part.values.dtype == object
        column = columns.setdefault(name, np.full(len(start_s), None if is_text else np.nan))
        if column.dtype != part.values.dtype:
            raise reference_series.table.grid.make_error(
                f"{quote_value(name)} is text in one file and numbers in another"
            )
        rows = np.searchsorted(start_s, part.start_s)
        column[rows] = part.values
        if part.estimated is not None and part.estimated.any():
            estimated.setdefault(name, np.zeros(len(start_s), dtype=np.bool_))[rows] = (
                part.estimated
            )
    return Records(
        columns, units, start_s, reference_series.get_offsets_s(start_s), period_s, estimated
    )
