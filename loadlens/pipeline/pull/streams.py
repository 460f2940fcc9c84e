"""Interpretation of a server's series as a stream of one site: its kind, unit and sign."""

from typing import NamedTuple

import numpy as np

from loadlens.arrays import Floats
from loadlens.config.buildings import BuildingConfig
from loadlens.config.homes import HomeConfig
from loadlens.models.channels import BATTERY, EXPORT, MAINS, SOLAR, TEMPERATURE
from loadlens.models.readings import HOUR_S, Stream, StreamKind
from loadlens.models.units import KW_PER_UNIT, TO_CELSIUS, TO_KILO, UNITS_BY_KIND
from loadlens.pipeline.pull.series import Page, RemoteSeries, SeriesSpec

MIN_REGISTER_RISE_FRACTION = 0.9  # of the changes; intervals fall as often as they rise
MAX_USUAL_CELSIUS = 40
MAX_STANDBY_KW = 0.1  # what an inverter draws at night


class SeriesStream(NamedTuple):
    """A series whose raw values, times `scale` plus `offset`, are the readings of `stream`."""

    series: RemoteSeries
    stream: Stream
    scale: float = 1.0
    offset: float = 0.0


def build_series_stream(
    series: RemoteSeries, entry: HomeConfig | BuildingConfig, unit: str, has_export: bool
) -> SeriesStream:
    """Return `series` as a stream of the site `entry`, which stores the channel in `unit`.

    Without `has_export`, a home's negative mains is export. Raises InputError if the unit or the
    kind is not evident, because a guess could give wrong energy.
    """
    spec, is_home = series.spec, entry.kind == "home"
    meter = entry.meters.get(spec.name)
    max_gap_s = spec.max_gap or (meter.max_gap if meter else None)
    if meter and meter.kind == "state":
        return SeriesStream(series, Stream(spec.name, "state", max_gap_s=max_gap_s))
    sample = _read_sample(series)
    if unit not in TO_KILO or (meter and meter.kind == "gauge" and spec.unit not in TO_KILO):
        default_unit = meter.unit if meter and is_home and spec.name == TEMPERATURE else None
        conversion = _get_gauge_conversion(spec, spec.unit or default_unit or unit, unit)
        median = np.median(sample.values) * conversion[0] + conversion[1]
        if is_home and not spec.unit and median > MAX_USUAL_CELSIUS:
            raise spec.make_error(
                f"{median:.0f} °C is no outdoor temperature. Add unit=F or unit=K"
            )
        return SeriesStream(series, Stream(spec.name, "gauge", max_gap_s=max_gap_s), *conversion)
    kind = _resolve_energy_kind(spec, sample.values)
    scale = spec.scale * TO_KILO[str(spec.unit)]
    if is_home and spec.name in (SOLAR, EXPORT) and kind != "register":
        lowest, highest = np.sort(sample.values * scale)[[0, -1]]
        if -lowest > max(highest, MAX_STANDBY_KW):
            raise spec.make_error(f"{spec.name} is negative. Add scale={-spec.scale:g}")
    is_net_register = bool(meter and meter.signed and not (is_home and has_export))
    stream = Stream(
        spec.name,
        kind,
        period_s=_resolve_period_s(spec, sample.time_s) if kind == "interval" else None,
        stamp_at_end=spec.stamp == "end",
        max_kw=meter.max_kw if meter else None,
        max_gap_s=max_gap_s,
        signed=is_net_register or (spec.name == BATTERY if is_home else kind != "register"),
        negative_channel=EXPORT if is_home and spec.name == MAINS and not has_export else None,
        net_phases=not (meter and meter.net_phases is False),
    )
    return SeriesStream(series, stream, scale)


def _read_sample(series: RemoteSeries) -> Page:
    """Return the numbers of the first page, which are the same when an import is resumed."""
    for time_s, values in series.iter_pages(series.first_s):
        if (is_number := np.isfinite(values)).any():
            return Page(time_s[is_number], values[is_number])
    raise series.spec.make_error("none of its values is a number. Choose another field")


def _get_gauge_conversion(spec: SeriesSpec, unit: str, target_unit: str) -> tuple[float, float]:
    """Return the scale and offset from `unit` to `target_unit`."""
    if spec.kind not in (None, "gauge"):
        raise spec.make_error(f"this is a {spec.kind}, but {spec.name} is a gauge. Choose another")
    if unit in TO_CELSIUS and target_unit in TO_CELSIUS:
        (scale, offset), (target_scale, target_offset) = TO_CELSIUS[unit], TO_CELSIUS[target_unit]
        return spec.scale * scale / target_scale, (offset - target_offset) / target_scale
    if target_unit and unit.casefold() != target_unit.casefold():
        raise spec.make_error(
            f"its unit is {unit}, but {spec.name} is stored in {target_unit}. "
            f"Add unit={target_unit}, with scale=FACTOR if the values need converting"
        )
    return spec.scale, 0.0


def _resolve_energy_kind(spec: SeriesSpec, values: Floats) -> StreamKind:
    units = UNITS_BY_KIND.get(spec.kind) if spec.kind else TO_KILO
    if units is None:
        raise spec.make_error(f"this is a {spec.kind}, but {spec.name} is energy or power")
    if spec.unit not in units:
        problem = f"is {spec.unit}" if spec.unit else "is not stated"
        raise spec.make_error(f"its unit {problem}. Add unit=UNIT, one of {', '.join(units)}")
    if spec.kind or spec.unit in KW_PER_UNIT:
        return spec.kind or "power"
    changes = np.diff(values)
    if (changes > 0).sum() > MIN_REGISTER_RISE_FRACTION * np.count_nonzero(changes):
        return "register"
    raise spec.make_error(
        "add kind=interval if each value is the energy of one period, with stamp=end if its time "
        "is the period's end, or kind=register if the values are a running total"
    )


def _resolve_period_s(spec: SeriesSpec, time_s: Floats) -> float:
    if spec.period:
        return spec.period
    period_s = round(float(np.median(np.diff(time_s)))) if len(time_s) > 1 else 0
    if not 0 < period_s <= HOUR_S:
        raise spec.make_error("add the length of each interval, such as period=15m")
    return period_s
