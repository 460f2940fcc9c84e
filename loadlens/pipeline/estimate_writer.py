"""CSV output of appliance estimates: `home,timestamp,<category>...` in kWh."""

import io
import os
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from typing import IO, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from loadlens.arrays import Floats, Ints
from loadlens.files.spreadsheets import escape_formula
from loadlens.models.appliances.estimator import OTHER
from loadlens.models.appliances.history import split_home
from loadlens.models.appliances.model import ApplianceModel
from loadlens.models.homes import HomeHours
from loadlens.models.readings import DAY_S

DECIMALS = 6
MAX_PAGE_CACHE_BYTES = 32 * 2**20


class CsvChunk(NamedTuple):
    """Encoded CSV rows without a header. Workers do the encoding, because it is expensive."""

    columns: list[str]
    data: NDArray[np.uint8]  # Dask transfers an array without copying, unlike bytes


def build_estimate_table(
    model: ApplianceModel, home: HomeHours, absent: Collection[str] = (), flag_unsplit: bool = False
) -> pl.DataFrame:
    """Return the kWh per category, with a row for each hour of `home` that has import.

    The categories in `absent` are estimated as zero. `flag_unsplit` adds the column `unsplit_kwh`:
    the part of `other` that could not be disaggregated.
    """
    return tabulate_split(home, split_home(model, home, absent), flag_unsplit)


def tabulate_split(
    home: HomeHours, split: Mapping[str, Floats], flag_unsplit: bool
) -> pl.DataFrame:
    """Return `build_estimate_table` for `split`, the result of `split_home` for `home`."""
    has_mains = ~np.isnan(home.load_kwh)
    estimates_kwh = {name: kwh[has_mains] for name, kwh in split.items()}
    timestamps = format_local_timestamps(home.start_s[has_mains], home.offset_s[has_mains])
    columns = _round_preserving_sum(estimates_kwh)
    if flag_unsplit:
        columns["unsplit_kwh"] = np.where(np.isnan(home.mains_kwh[has_mains]), columns[OTHER], 0.0)
    return pl.DataFrame({"timestamp": timestamps, **columns}).select(
        pl.lit(escape_formula(home.home)).alias("home"), pl.all()
    )


def encode_csv_chunk(table: pl.DataFrame) -> CsvChunk:
    """Encode the rows of `table` with DECIMALS decimal places."""
    buffer = io.BytesIO()
    table.write_csv(buffer, include_header=False, float_precision=DECIMALS)
    return CsvChunk(table.columns, np.frombuffer(buffer.getbuffer(), np.uint8))


def write_estimates(chunks: Iterable[CsvChunk], output: IO[bytes]) -> None:
    """Write `chunks` under one header with the union of their columns, padding with zeros.

    `output` must be empty, readable and seekable.
    """
    columns: list[str] = []
    narrow_sections: list[tuple[int, int]] = []  # (end offset, column count)
    data_offset = cached_offset = 0
    for chunk in chunks:
        if not columns:
            columns += chunk.columns
            data_offset = output.write(_encode_header(columns))
        if new_columns := [name for name in chunk.columns if name not in columns]:
            narrow_sections.append((output.tell() - data_offset, len(columns)))
            columns += new_columns
        aligned = chunk if chunk.columns == columns else _align_columns(chunk, columns)
        output.write(memoryview(aligned.data))
        if output.tell() > cached_offset + MAX_PAGE_CACHE_BYTES and sys.platform == "linux":
            # Dropping written pages is much cheaper than growing the page cache by gigabytes.
            os.posix_fadvise(output.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            cached_offset = output.tell()
    if narrow_sections:  # a later home added a column, so earlier rows must be rewritten
        with tempfile.TemporaryFile() as spool:
            output.seek(data_offset)
            shutil.copyfileobj(output, spool)
            output.seek(0)
            spool.seek(0)
            output.write(_encode_header(columns))
            for end, column_count in narrow_sections:
                _copy_with_padding(spool, output, end, len(columns) - column_count)
            shutil.copyfileobj(spool, output)


def _encode_header(columns: list[str]) -> bytes:
    return pl.DataFrame(schema=list(map(escape_formula, columns))).write_csv().encode()


def _align_columns(chunk: CsvChunk, columns: list[str]) -> CsvChunk:
    if not len(chunk.data):
        return chunk
    table = pl.read_csv(chunk.data.tobytes(), has_header=False, infer_schema=False)
    cells = dict(zip(chunk.columns, table, strict=True))
    zeros = pl.zeros(len(table), eager=True)
    return encode_csv_chunk(pl.DataFrame({name: cells.get(name, zeros) for name in columns}))


def _copy_with_padding(spool: IO[bytes], output: IO[bytes], end: int, padding_count: int) -> None:
    padding = f",{0:.{DECIMALS}f}".encode() * padding_count + b"\n"
    quote_count = 0
    while spool.tell() < end:
        line = spool.readline()
        quote_count += line.count(b'"')
        output.write(line if quote_count % 2 else line[:-1] + padding)


def _round_preserving_sum(estimates_kwh: Mapping[str, Floats]) -> dict[str, Floats]:
    """Round via the cumulative sum, so that the rounded categories add up to the rounded mains."""
    cumulative_kwh = np.round(np.cumsum(list(estimates_kwh.values()), axis=0), DECIMALS)
    return dict(zip(estimates_kwh, np.diff(cumulative_kwh, axis=0, prepend=0), strict=True))


def format_local_timestamps(start_s: Ints, offset_s: Ints) -> pl.Series:
    """Format the Unix times `start_s` as ISO 8601 with the UTC offsets `offset_s`."""
    # Each unique date and time is formatted once.
    days, seconds = np.divmod(start_s + offset_s, DAY_S)
    dates, date_codes = np.unique(days, return_inverse=True)
    clocks, clock_codes = np.unique(offset_s * DAY_S + seconds, return_inverse=True)
    times = [_format_time_of_day(*divmod(clock, DAY_S)) for clock in clocks.tolist()]
    date_texts = pl.Series(dates).cast(pl.Date).cast(pl.String)
    return date_texts.gather(date_codes) + pl.Series(times, dtype=pl.String).gather(clock_codes)


@lru_cache(maxsize=4096)
def _format_time_of_day(offset_s: int, seconds: int) -> str:
    midnight = datetime(2000, 1, 1, tzinfo=timezone(timedelta(seconds=offset_s)))
    return "T" + (midnight + timedelta(seconds=seconds)).timetz().isoformat()
