"""CPU time of a home's views and live estimates, with five years of simulated minutes."""

import logging
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from click.testing import CliRunner

from benchmarks.support import print_table
from loadlens.cli.main import main as run_command
from loadlens.config.routes import TopicRouter
from loadlens.daemon.logs import configure_logging
from loadlens.estimation.activity import read_current_activity
from loadlens.estimation.home_models import get_home_model
from loadlens.models.calendar import get_local_week
from loadlens.models.readings import DAY_S, HOUR_S, WEEK_S
from loadlens.pipeline.home_estimation import read_home_week
from loadlens.pipeline.run_estimation import compute_run_update
from loadlens.store import jobs, sites
from tests.support.installation import MONDAY_S, OfflinePipeline, write_config
from tests.support.minute_homes import (
    DAY_MINUTES,
    NIGHT_TARIFF,
    format_minute_home,
    ingest_now,
    make_minute_messages,
)
from tests.support.pages import serve_pages

START_S = MONDAY_S - 261 * WEEK_S
MINUTE_COUNT = (261 * 7 + 6) * DAY_MINUTES + 22 * 60 + 50  # until Sunday 22:50
LIVE_MINUTE_COUNT = 170
CHANNELS_BY_HOME = {"mains": (), "solar": ("solar", "export", "submeters.dishwasher")}


def main() -> None:
    configure_logging(logging.ERROR)
    with TemporaryDirectory() as directory:
        pipeline = _build_store(Path(directory))
        header = ["CPU ms", "Mains only", "With solar, export and a submeter"]
        columns = [dict(_measure_home(pipeline, site_id)) for site_id in CHANNELS_BY_HOME]
        print_table(header, ([name, *(column[name] for column in columns)] for name in columns[0]))


def _simulate_channels(has_solar: bool) -> dict[str, np.ndarray]:
    """Return kW by minute: a fridge, random pulses and a daily dishwasher."""
    generator, minutes = np.random.default_rng(0), np.arange(MINUTE_COUNT)
    clock = minutes % DAY_MINUTES
    dishwasher_kw = np.select(
        [abs(abs(clock - 1200) - 30) < 8, abs(clock - 1200) < 45], [2.1, 0.09]
    )
    pulses_kw = np.convolve(generator.random(MINUTE_COUNT) < 0.008, np.full(4, 2.4), "same")
    load_kw = generator.normal(0.15, 0.01, MINUTE_COUNT) + 0.09 * (minutes % 70 < 25)
    load_kw += dishwasher_kw + pulses_kw
    if not has_solar:
        return {"mains": load_kw}
    solar_kw = np.maximum(3 * np.sin((clock - 360) * np.pi / 720), 0)
    mains_kw, export_kw = np.maximum([load_kw - solar_kw, solar_kw - load_kw], 0)
    return {"mains": mains_kw, "solar": solar_kw, "export": export_kw, "dishwasher": dishwasher_kw}


def _build_store(directory: Path) -> OfflinePipeline:
    entries = "".join(format_minute_home(home, *keys) for home, keys in CHANNELS_BY_HOME.items())
    config_path = write_config(directory, entries, top_level_keys=NIGHT_TARIFF)
    imported_count, messages = MINUTE_COUNT - LIVE_MINUTE_COUNT, []
    for site_id, keys in CHANNELS_BY_HOME.items():
        kw, path = _simulate_channels(bool(keys)), directory / "history.parquet"
        times = pl.from_epoch(pl.Series(START_S + 60 * np.arange(MINUTE_COUNT)))
        columns = {f"{name} (kW)": values for name, values in kw.items()}
        table = pl.DataFrame({"timestamp": times.dt.replace_time_zone("UTC"), **columns})
        table.head(imported_count).write_parquet(path)
        arguments = ["import", str(path), "--config", str(config_path), "--site", site_id]
        result = CliRunner().invoke(run_command, arguments)
        assert result.exit_code == 0, result.output
        messages += make_minute_messages(kw, range(imported_count, MINUTE_COUNT), site_id, START_S)
    pipeline = OfflinePipeline(config_path)
    ingest_now(pipeline, messages)
    return pipeline


def _measure_home(pipeline: OfflinePipeline, site_id: str) -> Iterator[tuple[str, float]]:
    db, config = pipeline.db, pipeline.config
    with serve_pages(config) as server:
        for title, query in (
            ("Today", {}),
            ("A day of an earlier year", {"day": "2022-03-03"}),
            ("A week, with 52 weeks of history", {"week": "2024-01-01"}),
        ):
            fetch_page = partial(server.get, "site", id=site_id, **query)
            assert fetch_page().status == 200
            yield title, _measure_cpu_ms(fetch_page)
    site = sites.get_site_by_id(db, site_id)
    source = TopicRouter(config).find_source(site.id, site.source)
    home_model = get_home_model(db, config, site)
    assert source and home_model and site.closed_until_s
    update_sensors = partial(read_current_activity, db, config, site, source)
    assert update_sensors()[1] is not None
    yield "An update of the live sensors", _measure_cpu_ms(update_sensors)
    week_s = get_local_week(site.closed_until_s - DAY_S, site.zone).start_s
    home_week = read_home_week(
        db, site, jobs.Job(site.key, week_s, site.closed_until_s - HOUR_S, 0)
    )
    update_runs = partial(compute_run_update, db, home_model, home_week)
    yield "The runs of an hour that has closed", _measure_cpu_ms(update_runs)


def _measure_cpu_ms(function: Callable[[], object]) -> float:
    """Return the median CPU time of five calls of `function`."""
    durations_s = []
    for _ in range(5):
        started_s = time.process_time()
        function()
        durations_s.append(time.process_time() - started_s)
    return 1000 * float(np.median(durations_s))


if __name__ == "__main__":
    main()
