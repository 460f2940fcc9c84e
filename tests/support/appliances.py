"""Small synthetic homes whose appliances are easy to separate."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np

from loadlens.models.appliances.estimator import TrainingOptions
from loadlens.models.appliances.history import split_home
from loadlens.models.appliances.labels import drop_submeters
from loadlens.models.appliances.scoring import score_home
from loadlens.models.calendar import get_utc_offsets_s
from loadlens.models.homes import HomeHours, HomeMinutes

FAST_OPTIONS = TrainingOptions(bases=4, rounds=3, search=False)


def make_hour_timestamps(start, hour_count, zone="UTC"):
    """Return `start_s` and `offset_s` of consecutive hours from the local ISO time `start`."""
    first_s = int(datetime.fromisoformat(start).replace(tzinfo=ZoneInfo(zone)).timestamp())
    start_s = first_s + 3600 * np.arange(hour_count)
    return start_s, get_utc_offsets_s(start_s, ZoneInfo(zone))


def make_home(seed, weeks=3, measured=("laundry", "sauna"), start="2024-01-01", zone="UTC"):
    """Return a home with laundry at 09:00, a sauna at 20:00 and a constant base load."""
    rng = np.random.default_rng(seed)
    start_s, offset_s = make_hour_timestamps(start, 168 * weeks, zone)
    hour = (start_s + offset_s) // 3600 % 24
    laundry, sauna, base = np.repeat(rng.uniform(0.2, 1, (3, weeks)), 168, axis=1)
    loads_kwh = {"laundry": 2 * laundry * (hour == 9), "sauna": 4 * sauna * (hour == 20)}
    mains_kwh = sum(loads_kwh.values()) + 0.3 * base
    return HomeHours(
        f"home-{seed}", start_s, offset_s, mains_kwh, {name: loads_kwh[name] for name in measured}
    )


def write_homes(path, homes):
    """Write `homes` to `path` as `home,timestamp,mains,<category>...`, and return `path`."""
    names = list(dict.fromkeys(name for home in homes for name in home.measured_kwh))
    lines = [",".join(["home", "timestamp", "mains", *names])]
    for home in homes:
        unknown = np.full(len(home.start_s), np.nan)
        columns = [home.mains_kwh, *(home.measured_kwh.get(name, unknown) for name in names)]
        for time, *kwh in zip(home.start_s.astype("datetime64[s]"), *columns, strict=True):
            cells = ["" if np.isnan(value) else f"{value:.4f}" for value in kwh]
            lines.append(",".join([home.home, f"{time}+00:00", *cells]))
    path.write_text("\n".join(lines) + "\n")
    return path


def score_model(model, home):
    """Score the estimates that `model` makes from the mains of `home` alone."""
    return score_home(home, split_home(model, drop_submeters(home)))


def make_minute_home(seed, weeks=2, measured=("laundry", "sauna")):
    """Return a home with a daily two-level laundry run and a sauna, both at random times."""
    rng = np.random.default_rng(seed)
    start_s, offset_s = make_hour_timestamps("2024-01-01", 168 * weeks)
    laundry_kw, sauna_kw = np.zeros((2, 7 * weeks, 1440), np.float32)
    for day in range(7 * weeks):
        laundry_kw[day, rng.integers(300, 700) :][:70] = np.repeat([1.3, 0.6], [30, 40])
        sauna_kw[day, rng.integers(900, 1300) :][:50] = 4.5
    loads_kw = {"laundry": laundry_kw.reshape(-1, 60), "sauna": sauna_kw.reshape(-1, 60)}
    mains_kw = sum(loads_kw.values()) + rng.uniform(0.15, 0.17, (168 * weeks, 60)).astype("f4")
    measured_kw = {name: loads_kw[name] for name in measured}
    return HomeHours(
        f"home-{seed}",
        start_s,
        offset_s,
        mains_kw.mean(axis=1, dtype=float),
        {name: kw.mean(axis=1, dtype=float) for name, kw in measured_kw.items()},
        minutes=HomeMinutes(mains_kw, np.full(len(start_s), 60), measured_kw),
    )
