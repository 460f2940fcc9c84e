"""A home whose meters report the energy of each interval, fed to an offline pipeline."""

import time

import numpy as np

from tests.support.installation import MONDAY_S, make_reading_message

DAY_MINUTES = 1440
BASE_KW = 0.12
# 0.40 per kWh, and 0.10 from 02:00 to 05:00.
NIGHT_TARIFF = """currency = "€"
[[tariff]]
price = 0.4
periods = [{ from = "02:00", to = "05:00", price = 0.1 }]
"""


def format_minute_home(site_id="a", *channels, period="1m", extra_keys=""):
    """Return a `[[home]]` table with mains and `channels`, such as `submeters.dishwasher`."""
    meters = "".join(
        f'{key} = {{ topic = "homes/{site_id}/{key.split(".")[-1]}", kind = "interval",'
        f' period = "{period}", unit = "kWh", value = "kwh", time = "time" }}\n'
        for key in ("mains", *channels)
    )
    return f'[[home]]\nid = "{site_id}"\n{meters}{extra_keys}\n'


def make_pulses(minute_count, *pulses):
    """Return kW by minute, with a pulse for each (first minute, minute count, kW)."""
    kw = np.zeros(minute_count)
    for first, count, level in pulses:
        kw[first : first + count] = level
    return kw


def make_minute_messages(kw_by_channel, minutes=None, site_id="a", start_s=MONDAY_S, step=1):
    """Return the readings of the `minutes` range, every `step` minutes.

    Unless `kw_by_channel` has mains, that is BASE_KW plus the other channels.
    """
    kw_by_channel = {"mains": BASE_KW + sum(kw_by_channel.values())} | kw_by_channel
    minutes = minutes or range(len(kw_by_channel["mains"]))
    return [
        make_reading_message(site_id, start_s + 60 * minute, kw[minute:][:step].sum() / 60, channel)
        for minute in minutes[::step]
        for channel, kw in kw_by_channel.items()
    ]


def ingest_now(pipeline, messages, age_s=0):
    """Ingest `messages` as if they had arrived `age_s` ago by the real clock, and run the jobs."""
    pipeline.ingest_messages(messages, wall_s=time.time() - age_s)
    pipeline.run_pending_jobs()
