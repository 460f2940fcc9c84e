"""Statistics of a home's stored hours: gross load and peak demand."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta, tzinfo
from functools import cached_property
from typing import NamedTuple

import numpy as np

from loadlens.arrays import Bools, Floats
from loadlens.metering.gross_load import FULL_COVERAGE, GrossLoad, HourlyChannel, compute_gross_load
from loadlens.metering.gross_minutes import compute_gross_minutes
from loadlens.metering.minute_arrays import ChannelMinutes, build_flat_minutes
from loadlens.metering.minute_codec import DecodedProfile, decode_minutes, decode_profile
from loadlens.models.appliances.estimator import OTHER
from loadlens.models.appliances.model import allocate_mains
from loadlens.models.calendar import Week, get_local_week
from loadlens.models.channels import BUILT_IN_CHANNELS, LOCAL_FLOWS, MAINS, TEMPERATURE
from loadlens.models.homes import MIN_SUBMETER_COVERAGE
from loadlens.models.readings import HOUR_S, Bucket
from loadlens.store import hours
from loadlens.store.database import Db
from loadlens.store.minutes import read_profiles
from loadlens.store.sites import Site

ANY_COVERAGE = 1e-9


@dataclass(frozen=True)
class MeteredWeek:
    """The stored channels of a site's week. Arrays have a value per hour, NaN where unknown."""

    site: Site
    week: Week
    channels: dict[str, hours.HourArray]
    # The channels of the week before, on which the gross load depends unless there is only mains.
    previous_channels: dict[str, hours.HourArray] = field(default_factory=dict)
    # The minutes of the channels that have any, if they were read.
    profiles: dict[str, list[DecodedProfile | None]] = field(default_factory=dict)

    @property
    def has_local_flows(self) -> bool:
        """Whether the week has a generation, export or battery channel."""
        return not self.channels.keys().isdisjoint(LOCAL_FLOWS)

    @cached_property
    def load(self) -> GrossLoad:
        """The gross load of each hour that has import."""
        previous_count = max(map(len, self.previous_channels.values()), default=0)
        start_s = np.arange(self.week.start_s - previous_count * HOUR_S, self.week.end_s, HOUR_S)
        channels = {}
        for name in sorted({MAINS, *self.channels, *self.previous_channels}):
            merged = self.channels.get(name)
            if previous_count or merged is None:
                merged = np.zeros(len(start_s), hours.HOUR_DTYPE)
                merged[:previous_count] = self.previous_channels.get(name, 0)
                merged[previous_count:] = self.channels.get(name, 0)
            kwh = np.where(merged["coverage"] >= ANY_COVERAGE, merged["value"], np.nan)
            channels[name] = HourlyChannel(kwh, merged["coverage"], merged["estimated"])
        load = compute_gross_load(start_s, channels)
        return GrossLoad._make(values[previous_count:] for values in load)

    def get_channel_kwh(self, channel: str, min_coverage: float = ANY_COVERAGE) -> Floats:
        """Return the hourly kWh of `channel`, NaN where coverage is below `min_coverage`."""
        if channel not in self.channels:
            return np.full(self.week.hour_count, np.nan)
        stored = self.channels[channel]
        return np.where(stored["coverage"] >= min_coverage, stored["value"], np.nan)

    def get_channel_minutes(self, channel: str) -> ChannelMinutes:
        """Return the minutes of `channel`. An hour without finer readings is flat."""
        kwh, profiles = self.get_channel_kwh(channel), self.profiles.get(channel)
        return decode_minutes(profiles, kwh) if profiles else build_flat_minutes(kwh)

    def compute_load_minutes(self) -> ChannelMinutes:
        """Return the gross load by minute, including that of unsplit hours."""
        names = [MAINS, *(name for name in LOCAL_FLOWS if name in self.channels)]
        channels = {name: self.get_channel_minutes(name) for name in names}
        return compute_gross_minutes(self.week.get_hour_starts_s(), channels, self.load.kwh)

    def find_covered_hours(self) -> Bools:
        """Return a mask of the hours in which any channel has a value."""
        is_covered = np.zeros(self.week.hour_count, np.bool_)
        for stored in self.channels.values():
            is_covered |= stored["coverage"] >= ANY_COVERAGE
        return is_covered

    def compute_load_kwh(self) -> Floats:
        """Return the hourly gross load, including that of unsplit hours. NaN without import."""
        return self.load.kwh

    def compute_fully_measured_kwh(self) -> Floats:
        """Return the hourly gross load, NaN in hours that are unsplit or not fully covered."""
        is_partial = np.isnan(self.get_channel_kwh(MAINS, FULL_COVERAGE))
        return np.where(is_partial | self.load.is_unsplit, np.nan, self.load.kwh)

    def compute_unsplit_kwh(self) -> Floats:
        """Return the hourly energy that counts as `other` because it cannot be disaggregated."""
        submeters_kwh = {
            name: self.get_channel_kwh(name, MIN_SUBMETER_COVERAGE)
            for name in self.channels.keys() - BUILT_IN_CHANNELS
        }
        remainder_kwh = allocate_mains(self.load.kwh, {}, submeters_kwh)[OTHER]
        return np.where(self.load.is_unsplit, remainder_kwh, 0.0)


class PeakDemand(NamedTuple):
    """The highest quarter-hour mean power, and the Unix time at which its hour starts."""

    kw: float
    hour_s: int


def read_metered_week(
    db: Db,
    site: Site,
    week: Week,
    *,
    with_minutes: bool = False,
    open_buckets: Sequence[Bucket] = (),
) -> MeteredWeek:
    """Read all channels of `site` in `week`, and add the hours of `open_buckets` that lie in it."""
    channels = hours.read_week(db, site.key, week.start_s)
    profiles = read_profiles(db, site.key, week.start_s, week.hour_count) if with_minutes else {}
    for index, bucket in hours.add_open_buckets(channels, week, open_buckets):
        if bucket.minutes:
            channel_profiles = profiles.setdefault(bucket.channel, [None] * week.hour_count)
            channel_profiles[index] = decode_profile(bucket.minutes)
    if channels.keys() <= {MAINS, TEMPERATURE}:
        return MeteredWeek(site, week, channels, profiles=profiles)
    previous_week = get_local_week(week.start_s - 1, site.zone)
    return MeteredWeek(
        site, week, channels, hours.read_week(db, site.key, previous_week.start_s), profiles
    )


def get_month_bounds_s(time_s: int, zone: tzinfo) -> tuple[int, int]:
    """Return the start and end, in Unix time, of the local month that contains `time_s`."""
    local = datetime.fromtimestamp(time_s, zone)
    start = datetime(local.year, local.month, 1, tzinfo=zone)
    return int(start.timestamp()), int((start + timedelta(32)).replace(day=1).timestamp())


def find_peak_demand(db: Db, site: Site, from_s: int, until_s: int) -> PeakDemand | None:
    """Return the peak import from `from_s` to `until_s`, or None without quarter-hour readings."""
    peaks = []
    for week in hours.list_stored_weeks(db, site.key, site.zone, from_s, until_s):
        mains = hours.read_week(db, site.key, week.start_s).get(MAINS)
        hour_slice = hours.get_hour_slice(week.start_s, from_s, until_s)
        peaks_kw = np.empty(0) if mains is None else np.nan_to_num(mains["peak_kw"][hour_slice])
        if peaks_kw.any():
            hour = hour_slice.start + int(peaks_kw.argmax())
            peaks.append(PeakDemand(round(float(peaks_kw.max()), 4), week.start_s + hour * HOUR_S))
    return max(peaks, default=None)
