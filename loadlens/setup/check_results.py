"""Evaluates meter snapshots and the fleet size, and formats the results of `loadlens check`."""

import difflib
from collections.abc import Iterator, Sequence
from datetime import tzinfo
from typing import Literal, NamedTuple

import tomlkit

from loadlens.config.endpoints import InfluxConfig
from loadlens.decoding.meter_config import MeterConfig
from loadlens.models.readings import DAY_S, HOUR_S
from loadlens.setup.meter_detection import MAX_CANDIDATE_TOPICS, detect_meters
from loadlens.setup.meter_snapshot import (
    MessagesByTopic,
    MeterSnapshot,
    format_message,
    sanitize_text,
)
from loadlens.setup.register_observation import RegisterObservation
from loadlens.sinks.influx.volume import HomeVolume

CLOCK_TOLERANCE_S = 300
MAX_SUGGESTIONS = 3
DEFAULT_MAX_SERIES = 1_000_000  # InfluxDB 1.x's max-series-per-database
DEFAULT_MAX_TAG_VALUES = 100_000  # its max-values-per-tag
MAX_HOURLY_HOMES = 20_000  # about 57 million points per week with the shipped model
DAILY_REMEDY = 'set detail = "daily" in [influxdb]'


class CheckResult(NamedTuple):
    """One line of output about `subject`, followed by the indented `details`."""

    status: Literal["ok", "note", "FAIL"]
    subject: str
    message: str
    details: tuple[str, ...] = ()


def is_snapshot_complete(snapshot: MeterSnapshot) -> bool:
    """Return whether every stream of the meter's primary reading has a value."""
    return not _find_missing_streams(snapshot)


def evaluate_meter(
    subject: str,
    meter: MeterConfig,
    snapshot: MeterSnapshot,
    all_messages: MessagesByTopic,
    zone: tzinfo,
    elapsed_s: float,
    fault: CheckResult | None = None,
) -> Iterator[CheckResult]:
    """Yield the results for `meter`, from its `snapshot` after `elapsed_s` seconds of sampling.

    `all_messages` covers all topics of the broker, and is used to suggest similar topics.
    A `fault` from `evaluate_plausibility` replaces the result `ok`.
    """
    if snapshot.last_decoded:
        sites_suffix = f" ({len(snapshot.site_ids)} sites received)" if snapshot.site_ids else ""
        retained_suffix = ", retained" if snapshot.last_decoded.retained else ""
        values_text = snapshot.format_values() + retained_suffix + sites_suffix
        yield CheckResult(
            fault.status if fault else "ok",
            subject,
            f"{values_text}; {fault.message}" if fault else values_text,
            (format_message(snapshot.last_decoded),),
        )
        yield from _report_warnings(subject, meter, snapshot, elapsed_s)
    elif undecoded := snapshot.last_undecoded:
        cause = (
            snapshot.decode_error
            or "messages arrive, but contain no reading; check the meter's keys"
        )
        details = [
            format_message(undecoded),
            *_suggest_meter_keys({undecoded.topic: [undecoded]}, zone),
        ]
        yield CheckResult("FAIL", subject, sanitize_text(str(cause)), tuple(details))
    else:
        yield _report_timeout(subject, meter, snapshot, all_messages, elapsed_s)


def evaluate_plausibility(
    subject: str, register: RegisterObservation | None, alert_messages: Sequence[str]
) -> CheckResult | None:
    """Return the most severe fault that `register` or the meter's open alerts show, if any."""
    if register and (register.is_frozen or (register.is_overdue and not register.has_moved)):
        evidence = (
            f"the register did not move in {register.duration_s:,.0f} s, "
            f"while the power shows {register.power_kwh:.3g} kWh"
        )
        if register.is_frozen or alert_messages:
            return CheckResult("FAIL", subject, f"{evidence}. Restart the meter, or check `value`")
        remedy = "It is frozen or refreshed rarely; wait longer with --listen"
        return CheckResult("note", subject, f"{evidence}. {remedy}")
    if not alert_messages:
        return None
    count = "an alert is" if len(alert_messages) == 1 else f"{len(alert_messages):,} alerts are"
    text = f"{count} open: {sanitize_text(alert_messages[0])}"
    # The daemon closes the alert of a repaired meter only after an hour of valid readings.
    return CheckResult("note" if register and register.has_moved else "FAIL", subject, text)


def _report_timeout(
    subject: str,
    meter: MeterConfig,
    snapshot: MeterSnapshot,
    all_messages: MessagesByTopic,
    elapsed_s: float,
) -> CheckResult:
    text = f"nothing arrived on {', '.join(meter.topic)} in {elapsed_s:.0f} s. "
    if snapshot.is_offline:
        return CheckResult(
            "FAIL", subject, text + "The device is offline; check its power and network"
        )
    text += "Check the topic and this user's read access, or wait longer with --listen"
    if meter.preset == "tasmota":
        text += " (Tasmota reports every 300 s, unless you lower its TelePeriod)"
    topics = list(all_messages)[:MAX_CANDIDATE_TOPICS]
    similar = difflib.get_close_matches(meter.topic[0], topics, MAX_SUGGESTIONS, cutoff=0)
    details = [f"did arrive: {format_message(all_messages[topic][-1])}" for topic in similar]
    return CheckResult(
        "FAIL", subject, text, tuple(details or ["no message was received on any other topic"])
    )


def _report_warnings(
    subject: str, meter: MeterConfig, snapshot: MeterSnapshot, elapsed_s: float
) -> Iterator[CheckResult]:
    if snapshot.decode_error and snapshot.last_undecoded:
        text = f"some messages are rejected: {sanitize_text(str(snapshot.decode_error))}"
        yield CheckResult("note", subject, text, (format_message(snapshot.last_undecoded),))
    for index in _find_missing_streams(snapshot):
        stream = snapshot.plan.streams[index]
        topic = stream.phase or meter.topic[0]
        text = f"no {stream.kind} came on {topic} in {elapsed_s:.0f} s; check it, or use --listen"
        yield CheckResult(
            "note",
            subject,
            text + (". Until then, energy is integrated from power" if meter.power else ""),
        )
    skew_s = (snapshot.clock_skew_s or 0) + (meter.period or 0) * (meter.stamp == "start")
    if snapshot.clock_skew_s is not None and abs(skew_s) > CLOCK_TOLERANCE_S:
        yield CheckResult("note", subject, _format_clock_skew(skew_s))
    power_kw = snapshot.sum_values(snapshot.channel, "power") or 0
    if snapshot.channel == "solar" and power_kw < -0.1 and not meter.power:
        yield CheckResult(
            "note", subject, "the power is negative; if it is generating, set scale = -1"
        )


def _find_missing_streams(snapshot: MeterSnapshot) -> list[int]:
    """Return the indices of primary streams (one per phase) that have no value.

    Auxiliary export and power streams are optional, so they are ignored.
    """
    first = snapshot.plan.streams[0]
    return [
        index
        for index, stream in enumerate(snapshot.plan.streams)
        if (stream.channel, stream.kind) == (first.channel, first.kind)
        and index not in snapshot.values
    ]


def _format_clock_skew(skew_s: float) -> str:
    magnitude_s, direction = abs(skew_s), "ahead" if skew_s > 0 else "behind"
    if magnitude_s >= 2 * DAY_S:
        days = magnitude_s / DAY_S
        return f"its times are {days:,.0f} days {direction}; unless replayed, set its clock"
    return (
        f"its times are {magnitude_s / HOUR_S:.1f} h {direction}; set the meter's clock, "
        'or set its zone with a key such as timezone = "+01:00"'
    )


def _suggest_meter_keys(messages_by_topic: MessagesByTopic, zone: tzinfo) -> list[str]:
    meters, _ = detect_meters(messages_by_topic, zone)
    return [
        "this reads it: " + sanitize_text(", ".join(tomlkit.dumps(meter.keys).strip().split("\n")))
        for meter in meters[:MAX_SUGGESTIONS]
        if not meter.missing_keys
    ]


def evaluate_fleet_size(
    home_count: int, volume: HomeVolume, influx: InfluxConfig
) -> Iterator[CheckResult]:
    """Compare `home_count` homes of `volume` each with the default limits of InfluxDB."""
    is_hourly = influx.detail == "hourly"
    is_version_1 = bool(influx.database)
    series_count = home_count * volume.series_count
    size = f"{home_count:,} homes make {series_count:,} series"
    if is_version_1 and series_count > DEFAULT_MAX_SERIES:
        remedy = DAILY_REMEDY if is_hourly else "raise max-series-per-database"
        yield CheckResult("FAIL", "fleet", f"{size}, past InfluxDB 1.x's default million; {remedy}")
    elif is_hourly and home_count > MAX_HOURLY_HOMES:
        millions = home_count * volume.points_per_week / 1e6
        text = f"{size} and {millions:,.0f} million points a week; {DAILY_REMEDY}"
        yield CheckResult("note", "fleet", text)
    else:
        limit = f". Past {MAX_HOURLY_HOMES:,} homes, {DAILY_REMEDY}" if is_hourly else ""
        yield CheckResult("ok", "fleet", size + limit)
    if is_version_1 and home_count > DEFAULT_MAX_TAG_VALUES:
        text = f"InfluxDB 1.x allows {DEFAULT_MAX_TAG_VALUES:,} sites; raise its max-values-per-tag"
        yield CheckResult("note", "fleet", text)
