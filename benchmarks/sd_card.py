"""Bytes written a day, and the store's size, for one meter that reports every second."""

import json
import random
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import batched, count, islice
from pathlib import Path

from benchmarks.support import print_table
from loadlens.models.readings import DAY_S, HOUR_S, Arrival
from loadlens.pipeline.job_runner import JobRunner
from loadlens.store import database, deferred_commits
from tests.support.installation import NOW_S, OfflinePipeline, write_config

HOURS = 6
MESSAGES_PER_COMMIT = 10
MAX_JOURNAL_DAYS = 49  # the default amend_days, and two weeks
HOME = '[[home]]\nid = "home"\nmains = { preset = "tasmota", topic = "tele/meter/SENSOR" }'


def simulate_payloads(has_timestamp: bool) -> Iterator[bytes]:
    """Yield one payload a second, with import and export registers, power and a serial number."""
    generator, total_kwh, load_w = random.Random(1), 12345.0, 300.0
    for time_s in count(NOW_S):
        if generator.random() < 1 / 300:
            load_w = generator.lognormvariate(6, 1)
        power_w = round(load_w * generator.gauss(1, 0.03))
        total_kwh += power_w / 3.6e6
        fields = {"Total_in": round(total_kwh, 4), "Total_out": 321.5, "Power_curr": power_w}
        payload: dict[str, object] = {"SML": fields | {"Meter_number": "0a01454d480000b8ef11"}}
        if has_timestamp:
            payload["Time"] = datetime.fromtimestamp(time_s, UTC).isoformat()
        yield json.dumps(payload).encode()


def read_written_bytes() -> int:
    """Return the bytes that this process has sent to the block layer."""
    return int(Path("/proc/self/io").read_text().split("write_bytes:")[1].split()[0])


def measure_meter(directory: Path, has_timestamp: bool) -> tuple[float, float]:
    """Return the MB written a day, and the store's MB once the journal has stopped growing."""
    pipeline = OfflinePipeline(write_config(directory, HOME))
    db, state_dir = pipeline.db, pipeline.config.state_dir
    db.execute("PRAGMA synchronous = FULL")
    committer = deferred_commits.DeferringCommitter(db, state_dir)
    runner = JobRunner(database.open_store(state_dir), pipeline.config)
    payloads, jitter = enumerate(simulate_payloads(has_timestamp)), random.Random(2)

    def run_hours(hour_count: int) -> tuple[int, int]:
        for batch in batched(
            islice(payloads, hour_count * HOUR_S), MESSAGES_PER_COMMIT, strict=True
        ):
            messages = []
            for second, payload in batch:
                uptime_s = second + jitter.uniform(0, 0.05)
                arrival = Arrival(NOW_S + uptime_s, uptime_s)
                messages.append(("tele/meter/SENSOR", payload, 0, False, arrival))
            with committer.write_transaction(len(messages)):
                pipeline.processor.process_batch(messages, arrival.wall_s, uptime_s)
            runner.run_step()
        committer.commit_deferred_writes()
        database.checkpoint_wal(db)
        (page_count,) = db.execute(
            "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count"
        ).fetchone()
        return read_written_bytes(), page_count * 4096

    before, after = run_hours(2), run_hours(HOURS)
    written_mb, growth_mb = (
        (end - start) / 1e6 * DAY_S / (HOURS * HOUR_S)
        for start, end in zip(before, after, strict=True)
    )
    return written_mb, growth_mb * MAX_JOURNAL_DAYS


def main(directory: Path) -> None:
    deferred_commits.MIN_DEFERRED_INTERVAL_S = 0  # simulated time runs faster than the clock
    rows = [
        [title, *measure_meter(directory / title, has_timestamp)]
        for title, has_timestamp in (("Timestamps", True), ("Arrival times", False))
    ]
    print_table(["Meter", "MB written a day", "Store MB"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:  # /tmp may be a tmpfs
        main(Path(name))
