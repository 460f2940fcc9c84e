"""Homes whose results are delivered to Home Assistant, without a daemon process."""

import shutil
import sqlite3
from contextlib import closing
from itertools import accumulate

from loadlens.monitoring.health import HealthMonitor
from loadlens.sinks.dispatcher import Dispatcher
from loadlens.store import database
from tests.support.installation import HOUR_S, MONDAY_S, make_reading_message

TARIFF = "[[tariff]]\nprice = 0.25\n"


def format_home_table(site_id, extra_keys=""):
    """Return a `[[home]]` table for the topics of `make_reading_message`."""
    keys = 'kind = "register", unit = "kWh", value = "kwh", time = "time"'
    mains = f'mains = {{topic = "homes/{site_id}/mains", {keys}}}'
    return f'[[home]]\nid = "{site_id}"\n{mains}\n{extra_keys}\n'


def make_register_messages(site_id, hourly_kwh, first_hour=0, end_hour=None, start_s=MONDAY_S):
    """Return the quarter-hourly readings that cover and close the hours [first_hour, end_hour).

    `hourly_kwh` has the energy of each hour from `start_s`, and must extend beyond `end_hour`.
    """
    end_hour = len(hourly_kwh) - 1 if end_hour is None else end_hour
    totals = list(accumulate((kwh / 4 for kwh in hourly_kwh for _ in range(4)), initial=100.0))
    return [
        make_reading_message(site_id, start_s + index * HOUR_S // 4, totals[index])
        for index in range(4 * first_hour, 4 * end_hour + 2)
    ]


def open_dispatcher(pipeline, sink_type, health=None):
    """Return a context manager for a dispatcher on the store of `pipeline`."""
    if database.get_meta(pipeline.db, "client_id") is None:  # the ingestion loop creates it
        database.set_meta(pipeline.db, "client_id", f"loadlens{id(pipeline):x}")
    health = health or HealthMonitor(pipeline.config.state_dir)
    return closing(Dispatcher(pipeline.db, sink_type, pipeline.config, health))


def deliver_results(pipeline, sink_type):
    """Run the pending jobs, and deliver everything to a new sink of `sink_type`."""
    pipeline.run_pending_jobs()
    health = HealthMonitor(pipeline.config.state_dir)
    with open_dispatcher(pipeline, sink_type, health) as dispatcher:
        while dispatcher.run_iteration():
            pass
    assert not health.has_alarm(sink_type.name), dict(health.iter_problems())


def copy_store(pipeline, directory):
    """Write an image of the store into the new `directory`, and return the latter."""
    directory.mkdir()
    with closing(sqlite3.connect(directory / database.STORE_FILE_NAME)) as copy:
        pipeline.db.backup(copy)
    return directory


def replace_state_directory(pipeline, image_directory=None):
    """Restart `pipeline` on a copy of `image_directory`, or on an empty state directory."""
    pipeline.db.close()
    shutil.rmtree(pipeline.config.state_dir)
    if image_directory:
        shutil.copytree(image_directory, pipeline.config.state_dir)
    pipeline.restart()
