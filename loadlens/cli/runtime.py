"""BLAS configuration and progress bars, shared by the commands."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from rich.console import Console
lazy from rich.progress import Progress, TaskID, TimeElapsedColumn


def limit_blas_threads() -> None:
    """Default OpenBLAS to one thread. This has no effect once numpy is imported.

    On small matrices, additional threads only busy-wait and use memory.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@contextmanager
def show_progress_bars() -> Iterator[Callable[[str, int, int], None]]:
    """Yield `report_progress(stage, completed, total)`, which draws a bar per stage on stderr."""
    tasks: dict[str, TaskID] = {}
    columns = (*Progress.get_default_columns()[:-1], TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bars:

        def report_progress(stage: str, completed: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage)
            bars.update(tasks[stage], completed=completed, total=total)

        yield report_progress
