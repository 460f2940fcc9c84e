"""The outputs of `loadlens disaggregate` for one home, encoded where the home is processed."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from loadlens.models.appliances.history import split_home
from loadlens.models.appliances.labels import drop_submeters
from loadlens.models.appliances.model import ApplianceModel
from loadlens.models.homes import HomeHours
from loadlens.models.runs import can_detect_runs
from loadlens.models.summary.history import split_and_summarize
from loadlens.pipeline.estimate_writer import CsvChunk, encode_csv_chunk, tabulate_split
from loadlens.pipeline.run_table import build_run_table, encode_run_rows
from loadlens.pipeline.summary_table import encode_summary_row


class HomeOutputs(NamedTuple):
    """The CSV rows of one home, without headers."""

    estimates: CsvChunk
    runs: bytes | None  # None if they were not requested, or if the readings are too coarse
    summary: CsvChunk | None  # None if it was not requested, or if no hour has mains


@dataclass(frozen=True)
class OutputOptions:
    """The options of `disaggregate` that determine a home's rows."""

    model: ApplianceModel
    absent: Collection[str] = ()
    mains_only: bool = False
    flag_unsplit: bool = False
    with_runs: bool = False
    with_summary: bool = False

    def format_home(self, home: HomeHours) -> HomeOutputs:
        """Disaggregate `home` and encode its rows."""
        home = drop_submeters(home) if self.mains_only else home
        summary = None
        if self.with_summary:
            split, summary = split_and_summarize(self.model, home, self.absent)
        else:
            split = split_home(self.model, home, self.absent)
        estimates = tabulate_split(home, split, self.flag_unsplit)
        runs = None
        if self.with_runs and can_detect_runs(home):
            runs = encode_run_rows(build_run_table(self.model, home, self.absent))
        return HomeOutputs(
            encode_csv_chunk(estimates),
            runs,
            encode_summary_row(home.home, summary) if summary else None,
        )
