"""Reader for EIEP13A, the consumption format of New Zealand's electricity retailers."""

from collections.abc import Iterator

import polars as pl

from loadlens.files.grid import LINE_COLUMN, Grid, build_positional_frame
from loadlens.files.header_detection import TableLayout

HEADERS = [  # of the DET records, which have no header row
    *("record", "authorisation", "icp", "response", "dst", "serial", "direction", "register"),
    *("hours", "start", "end", "status", "kWh", "kVArh"),
]


def detect_layout(sample: list[list[str]]) -> TableLayout | None:
    """Return the layout if `sample`, the first rows of a CSV file, has EIEP13A records."""
    is_eiep13 = len(sample) > 2 and sample[2][:1] == ["DET"] and 13 <= len(sample[2]) <= 14
    return TableLayout(HEADERS, {}, "", 0, True) if is_eiep13 else None


def convert_grid(grid: Grid) -> Grid:
    """Return the interval records of `grid` in long format, with a channel for each register."""

    def get_cells(header: str) -> pl.Expr:
        return pl.col(str(HEADERS.index(header))).fill_null("")

    direction = (
        pl.when(get_cells("direction") == "I").then(pl.lit("export")).otherwise(pl.lit("import"))
    )
    channel = pl.format("{} rate {}{}", direction, get_cells("register"), get_cells("serial"))
    # Files also hold totals of days and billing periods, which end when the next would start.
    start, end = (get_cells(name).str.extract(r" 0?(\d+:\d\d)") for name in ("start", "end"))
    is_interval = (start != end) & ~((start == "0:00") & end.is_in(["23:59", "24:00"]))

    def iter_frames() -> Iterator[pl.DataFrame]:
        for frame in grid.iter_frames():
            rows = frame.filter(get_cells("record") == "DET", is_interval).select(
                get_cells("icp"),
                channel.alias("channel"),
                get_cells("start"),
                get_cells("kWh"),
                LINE_COLUMN,
            )
            yield build_positional_frame(rows.get_columns())

    return Grid(grid.path, ["icp", "channel", "start", "value"], iter_frames, {3: "kWh"})
