"""Reader for NEM12, the interval data format of the Australian electricity market."""

import csv
from collections.abc import Callable, Iterator
from pathlib import Path

import polars as pl

from loadlens.files.grid import Grid, build_positional_frame

HEADERS = ["nmi", "channel", "unit", "start", "value"]
DIRECTIONS = {"E": "import", "B": "export"}
MARKET_OFFSET = "+10:00"  # all year and in every state
INTERVAL_MINUTES = ("1", "5", "10", "15", "30", "60")


def is_nem12(sample: list[list[str]]) -> bool:
    """Return whether `sample`, the first rows of a CSV file, starts with NEM12 records."""
    rows = [row for row in sample if row]
    return [row[0] for row in rows[:3]] == ["100", "200", "300"] or (
        [row[0] for row in rows[:2]] == ["200", "300"] and len(rows[1]) > len(rows[0])
    )


def read_nem12(path: Path, iter_blocks: Callable[[], Iterator[str]]) -> Grid:
    """Read the text from `iter_blocks` as a long-format grid.

    A 200 record defines a meter channel, and each following 300 record holds one day of it. A 400
    record with the quality N marks intervals of that day as missing.
    """

    def iter_frames() -> Iterator[pl.DataFrame]:
        line, channel = 0, [""] * 9
        for text in iter_blocks():
            rows: list[tuple[str, str, str, str, str, int]] = []
            day_start = 0
            for record in csv.reader(text.splitlines(), quoting=csv.QUOTE_NONE):
                line += 1
                record = [cell.strip(' "') for cell in record]
                if record[:1] == ["200"]:
                    channel = record
                    if len(channel) < 9 or channel[8].lstrip("0") not in INTERVAL_MINUTES:
                        raise grid.make_error("this NEM12 200 record has no interval length", line)
                elif record[:1] == ["300"] and channel[4][:1] in DIRECTIONS:
                    day_start = len(rows)
                    rows += parse_day_record(channel, record, line)
                elif (
                    record[:1] == ["400"] and record[3:4] == ["N"] and channel[4][:1] in DIRECTIONS
                ):
                    for index, row in enumerate(rows[day_start:], day_start):
                        if _is_between(index - day_start + 1, record[1], record[2]):
                            rows[index] = (*row[:4], "", row[5])
            if rows:
                yield build_positional_frame(list(pl.DataFrame(rows, orient="row")))

    def parse_day_record(
        channel: list[str], record: list[str], line: int
    ) -> list[tuple[str, str, str, str, str, int]]:
        minutes = range(0, 1440, int(channel[8]))
        if len(record) < 2 + len(minutes):
            raise grid.make_error(
                f"this NEM12 300 record has fewer than {len(minutes)} values", line
            )
        name = f"{DIRECTIONS[channel[4][0]]} T{channel[4][1:]}"
        starts = (
            f"{record[1]} {minute // 60}:{minute % 60:02}{MARKET_OFFSET}" for minute in minutes
        )
        is_missing = record[2 + len(minutes) :][:1] == ["N"]
        return [
            (channel[1], name, channel[7], start, "" if is_missing else value, line)
            for start, value in zip(starts, record[2:], strict=False)
        ]

    grid = Grid(path, HEADERS, iter_frames)
    return grid


def _is_between(number: int, first: str, last: str) -> bool:
    return first.zfill(4) <= f"{number:04}" <= last.zfill(4)
