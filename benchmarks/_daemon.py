"""External measurements of a running daemon process."""

import os
import re
import time
from pathlib import Path

from loadlens.store import database, jobs, outbox
from tests.support.installation import DaemonProcess
from tests.support.waiting import wait_until


def start_daemon(config: Path, **popen: object) -> tuple[DaemonProcess, float]:
    """Start the daemon, and return it with the seconds until its `ready` event."""
    started_s = time.perf_counter()
    daemon = DaemonProcess(config, **popen)
    daemon.wait_for_event("ready")
    return daemon, time.perf_counter() - started_s


def read_memory_mb(daemon: DaemonProcess, field: str = "VmHWM") -> float:
    """Return a `field` of /proc/PID/status: VmHWM is peak resident memory, VmRSS the current."""
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024 / 1e6


def read_cpu_time_s(daemon: DaemonProcess) -> float:
    fields = Path(f"/proc/{daemon.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def read_store_size_mb(state_dir: Path) -> float:
    with database.open_store_read_only(state_dir) as db:
        (size,) = db.execute(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        )
    return size[0] / 1e6


def wait_for_readings(daemon: DaemonProcess, count: int) -> None:
    wait_until(
        lambda: daemon.read_metric("loadlens_readings_total") >= count, "ingestion", 1800, 0.5
    )


def wait_for_results(daemon: DaemonProcess, *, delivered: bool = True) -> None:
    def is_drained() -> bool:
        with database.open_store_read_only(daemon.state_dir) as db:
            return not (jobs.count_jobs(db) or (delivered and outbox.get_backlog(db)[0]))

    wait_until(is_drained, "the results", 1800, 0.25)
