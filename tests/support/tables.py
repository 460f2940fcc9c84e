"""Helpers that write and read small input files."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from loadlens.files.homes import read_channels, read_homes
from loadlens.files.options import ReadOptions

START = datetime(2024, 1, 15)


def parse_unix_time(text):
    """Return the Unix time of the ISO 8601 `text`, which is UTC unless it has an offset."""
    time = datetime.fromisoformat(text)
    return int(time.replace(tzinfo=time.tzinfo or UTC).timestamp())


def make_times(count, minutes=60, start=START):
    return [start + timedelta(minutes=minutes * step) for step in range(count)]


def make_loads(count):
    """Return `count` non-monotonic kWh values, which cannot be mistaken for a register."""
    return [round(0.2 + 0.137 * (step * 7 % 11), 3) for step in range(count)]


def write_lines(directory, *lines, name="meter.csv"):
    path = directory / name
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def make_options(zone=None, **overrides):
    return ReadOptions(timezone=zone and ZoneInfo(zone), **overrides)


def read_single_home(*paths, **overrides):
    (home,) = read_homes(paths, make_options(**overrides), home="flat")
    return home


def read_single_home_channels(*paths, **overrides):
    (home,) = read_channels(paths, make_options(**overrides), "flat")
    return home.channels
