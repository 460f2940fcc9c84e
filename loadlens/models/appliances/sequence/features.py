"""The networks' input features, written against the array API like the network."""

from math import pi
from typing import NamedTuple

from loadlens.models.appliances.sequence.network import Array, Features
from loadlens.models.calendar import HOURS_PER_WEEK

MAX_KW = 25.0  # larger values were never seen in training
UNKNOWN_KW = 1e3  # replaces NaN in a minimum


class Readings(NamedTuple):
    """m windows of n hours, with s steps in an hour. All arrays are float32."""

    power_kw: Array  # (m, n, s) NaN where missing
    slots: Array  # (m, n) hour of the local week
    interval_steps: Array  # (m, n) the interval between independent readings
    temperature_c: Array  # (m, n) NaN where missing
    history: Array  # (m, features) from `summarize_history`; the first is the low season's kW


def compute_features(readings: Readings) -> Features:
    """Return the features of `readings`."""
    xp = readings.power_kw.__array_namespace__()
    window_count, hour_count, _ = readings.power_kw.shape
    is_known = ~xp.isnan(readings.power_kw)
    known = xp.astype(is_known, xp.float32)
    power_kw = xp.where(is_known, xp.clip(readings.power_kw, 0, MAX_KW), 0)
    known_counts = xp.sum(known, axis=2)
    has_reading = xp.minimum(known_counts, 1)
    hourly_kw = xp.sum(power_kw, axis=2) / xp.maximum(known_counts, 1)
    known_hour_counts = xp.maximum(xp.sum(has_reading, axis=1, keepdims=True), 1)
    mean_kw = xp.sum(hourly_kw, axis=1, keepdims=True) / known_hour_counts

    def compress(kw: Array) -> Array:
        return xp.log1p(kw * 25) / 3

    def shift(x: Array, count: int) -> Array:
        """Delay `x` by `count` along its second axis, repeating its edge."""
        return x[:, xp.clip(xp.arange(x.shape[1]) - count, 0, x.shape[1] - 1)]

    def widen_minimum(x: Array, *distances: int) -> Array:
        for distance in distances:
            x = xp.minimum(x, xp.minimum(shift(x, distance), shift(x, -distance)))
        return x

    near_kw = widen_minimum(xp.min(xp.where(is_known, power_kw, UNKNOWN_KW), axis=2), 1)
    base_kw = widen_minimum(near_kw, 3, 8)
    near_excess_kw, excess_kw = (
        xp.reshape(xp.maximum(power_kw - minimum_kw[..., None], 0), (window_count, -1))
        for minimum_kw in (near_kw, base_kw)
    )
    power_kw, known = (xp.reshape(x, (window_count, -1)) for x in (power_kw, known))
    steps = [known, compress(power_kw) - known, power_kw / 4]
    steps += [compress(near_excess_kw), compress(excess_kw), xp.minimum(excess_kw, 4) / 2]
    steps += [xp.minimum(near_excess_kw, 0.4) * 4]
    for before, after in ((1, 0), (1, -1)):  # a switching edge is usually spread over two steps
        change_kw = shift(power_kw, after) - shift(power_kw, before)
        change_kw *= shift(known, after) * shift(known, before)
        magnitude = compress(xp.abs(change_kw))
        steps += [magnitude, xp.sign(change_kw) * magnitude, xp.clip(change_kw, -8, 8) / 2]

    angle = readings.slots * (2 * pi / 24)
    has_temperature = ~xp.isnan(readings.temperature_c)
    warmth = xp.where(has_temperature, xp.clip((readings.temperature_c - 17) / 10, -4, 3), 0)
    low_season_kw = readings.history[:, :1]
    hours = [xp.sin(angle), xp.cos(angle), xp.sin(2 * angle), xp.cos(2 * angle)]
    hours += [readings.slots >= HOURS_PER_WEEK - 48, xp.log(readings.interval_steps)]
    hours += [has_temperature, xp.maximum(warmth, 0), xp.minimum(warmth, 0)]
    hours += [3 * (warmth - shift(warmth, 24)), has_reading, compress(hourly_kw)]
    hours += [compress(shift(hourly_kw, count)) for count in (24, -24)]
    hours += [compress(base_kw) * has_reading, compress(mean_kw), xp.log(known_hour_counts / 72)]
    for kw in (mean_kw, hourly_kw):
        hours += [xp.where(low_season_kw > 0, 3 * (compress(kw) - compress(low_season_kw)), 0)]
    shape = (window_count, hour_count)
    return Features(
        xp.stack(steps, axis=2),
        xp.stack([xp.broadcast_to(xp.astype(x, xp.float32), shape) for x in hours], axis=2),
        readings.history,
        has_reading,
    )
