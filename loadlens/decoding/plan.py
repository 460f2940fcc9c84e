"""Compilation of a site's meter configuration into streams and topic decoders."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import tzinfo
from functools import cache, partial

from loadlens.decoding import formats
from loadlens.decoding.decoder import (
    SAMPLE_AND_HOLD_KINDS,
    FlowDirection,
    SampleReader,
    TopicDecoder,
    read_larger_sample,
)
from loadlens.decoding.meter_config import MeterConfig
from loadlens.decoding.paths import parse_expression
from loadlens.decoding.rtl_433 import parse_rtl_433
from loadlens.decoding.timestamps import parse_timezone
from loadlens.errors import InputError
from loadlens.models.channels import BATTERY, EXPORT, MAINS, SOLAR, TEMPERATURE
from loadlens.models.readings import Stream
from loadlens.models.units import TO_CELSIUS, UNITS_BY_KIND
lazy from loadlens.decoding.p1 import parse_p1  # dsmr-parser is slow to import

PARSERS: dict[str, formats.PayloadParser] = {
    "text": formats.parse_text,
    "json": formats.parse_json,
    "csv": formats.parse_csv,
    "line_protocol": formats.parse_line_protocol,
    "senml": formats.parse_senml,
    "rtl_433": parse_rtl_433,
}


@dataclass(frozen=True)
class SitePlan:
    """A site's streams, topic decoders and unit per channel.

    A plan is stateless, so all the sites of an `{id}` entry share one.
    """

    streams: tuple[Stream, ...]
    decoders: tuple[TopicDecoder, ...]
    units: dict[str, str]
    keepalive_topics: tuple[str, ...]  # each requires an empty message every 30 s


def build_site_plan(
    meters: Mapping[str, MeterConfig], zone: tzinfo, is_home: bool = True
) -> SitePlan:
    """Build the plan for `meters`, keyed by channel. `zone` is the site's time zone.

    With `is_home`, the names mains, solar, export, battery and temperature have special meanings,
    and InputError is raised for a meter whose kind or unit is invalid for its channel.
    """
    builder = _PlanBuilder(zone, is_home)
    mains_topic = meters[MAINS].topic if MAINS in meters else ()
    for channel, meter in meters.items():
        if is_home:
            _validate_home_meter(channel, meter)
        if is_home and channel == BATTERY:
            builder.add_battery(meter)
        elif is_home and channel == SOLAR:
            builder.add_solar(meter)
        elif is_home and channel == EXPORT and meter.topic == mains_topic:
            builder.add_meter(channel, meter.export_reading or meter)
        elif is_home and channel == MAINS and EXPORT not in meters:
            builder.add_mains(meter)
        else:
            builder.add_meter(channel, meter)
    keepalive_topics = {meter.keepalive for meter in meters.values() if meter.keepalive}
    literal_topics = [topic for topic in keepalive_topics if not ("{id}" in topic or "+" in topic)]
    return SitePlan(
        tuple(builder.streams),
        tuple(builder.decoders.values()),
        builder.units,
        tuple(sorted(literal_topics)),
    )


def _validate_home_meter(channel: str, meter: MeterConfig) -> None:
    if channel != TEMPERATURE:
        if meter.kind not in UNITS_BY_KIND:
            raise InputError(f"{channel}: `kind` must be register, interval or power")
    elif meter.kind != "gauge":
        raise InputError('temperature: set kind = "gauge", and `value` if the payload is JSON')
    elif meter.unit is not None and meter.unit not in TO_CELSIUS:
        raise InputError(f"temperature: `unit` must be one of {', '.join(TO_CELSIUS)}")


class _PlanBuilder:
    def __init__(self, zone: tzinfo, is_home: bool) -> None:
        self.zone = zone
        self.is_home = is_home
        self.streams: list[Stream] = []
        self.decoders: dict[str, TopicDecoder] = {}
        self.units: dict[str, str] = {}

    def add_meter(self, channel: str, meter: MeterConfig) -> None:
        for reading in filter(None, (meter, meter.power_reading)):
            is_per_phase = reading.kind == "power" and meter.net_phases is False
            self._add_streams(channel, reading, meter, direction="in" if is_per_phase else None)

    def add_mains(self, meter: MeterConfig) -> None:
        """Add the mains, and the export that its export register or negative power measures."""
        export = meter.export_reading
        allows_export = export is not None or "export" not in meter.model_fields_set
        if meter.signed and allows_export and not export:
            self._add_streams(MAINS, meter, meter, negative_channel=EXPORT)
            if power := meter.power_reading:
                self._add_streams(MAINS, power, meter)
            return
        for reading in filter(None, (meter, meter.power_reading)):
            if reading.kind == "register" or (export and export.kind == reading.kind):
                is_netted = export and meter.net_phases
                self._add_streams(
                    MAINS, reading, meter, negative_channel=EXPORT if is_netted else None
                )
            elif meter.net_phases is False and len(meter.topic) == 1:
                self._add_streams(MAINS, reading, meter, direction="in")
                self._add_streams(EXPORT, reading, meter, direction="out")
            elif export or (allows_export and meter.kind == "register"):
                # The negated power is the fallback if the device never sends its export register.
                self._add_streams(MAINS, reading, meter)
                self._add_streams(
                    EXPORT, reading.model_copy(update={"scale": -reading.scale}), meter
                )
            else:
                self._add_streams(MAINS, reading, meter, negative_channel=EXPORT)
        if export:
            self._add_streams(EXPORT, export, meter)
        elif allows_export and meter.kind == "register":
            self._add_net_export_streams(meter)

    def _add_net_export_streams(self, meter: MeterConfig) -> None:
        """Give the decreases of the mains register a destination, in case it is a net register."""
        for index, stream in enumerate(self.streams.copy()):
            if (stream.channel, stream.kind) != (MAINS, "register"):
                continue
            if meter.power:
                self.streams.append(replace(stream, channel=EXPORT, ranked=False))
                self.units[EXPORT] = "kWh"
            else:
                self.streams[index] = replace(stream, negative_channel=EXPORT)

    def add_solar(self, meter: MeterConfig) -> None:
        """Add generation from the larger register, because the meter may be wired in reverse."""
        export = meter.export_reading
        shares_message = export and export.kind == "register" and export.topic == meter.topic
        unsigned_meter = meter.model_copy(update={"negative_if": {}})
        self._add_streams(
            SOLAR, unsigned_meter, meter, alternative=export if shares_message else None
        )
        if power := meter.power_reading:
            self._add_streams(SOLAR, power.model_copy(update={"negative_if": {}}), meter)

    def add_battery(self, meter: MeterConfig) -> None:
        # Prefer power: it is signed, whereas a register counts only one direction.
        self._add_streams(BATTERY, meter.power_reading or meter, meter)

    def _add_streams(
        self,
        channel: str,
        reading: MeterConfig,
        meter: MeterConfig,
        negative_channel: str | None = None,
        direction: FlowDirection | None = None,
        alternative: MeterConfig | None = None,
    ) -> None:
        unit, factor, offset = self._get_conversion(channel, reading)
        for channel_name in filter(None, (channel, negative_channel)):
            if self.units.get(channel_name) != "kWh":
                self.units[channel_name] = unit
        modulus = reading.effective_modulus if reading.kind == "register" else None
        # A home routes negative flow to its export channel. A building has no such channel.
        if self.is_home:
            is_net = reading.signed and negative_channel is not None and not reading.export
            is_signed = channel == BATTERY or is_net
        else:
            is_signed = reading.signed or reading.kind in ("power", "interval")
        for topic, phase_topic in zip(reading.topic, meter.topic, strict=True):
            index = len(self.streams)
            self.streams.append(
                Stream(
                    channel,
                    reading.kind,
                    phase=phase_topic if len(meter.topic) > 1 else "",
                    period_s=reading.period,
                    stamp_at_end=reading.stamp == "end",
                    modulus_kwh=modulus and modulus * abs(factor),
                    max_kw=reading.max_kw,
                    max_gap_s=reading.max_gap,
                    signed=is_signed,
                    negative_channel=negative_channel,
                    net_phases=reading.net_phases is not False,
                    ranked=reading.ranked,
                )
            )
            read = SampleReader(index, reading, self.zone, (factor, offset), direction).read_sample
            if alternative:
                alternative_reader = SampleReader(
                    index, alternative, self.zone, self._get_conversion(channel, alternative)[1:]
                )
                read = partial(read_larger_sample, read, alternative_reader.read_sample)
            rejection_channel = MAINS if reading is not meter and channel == EXPORT else channel
            for source_topic in (topic, *reading.also):
                decoder = self._get_decoder(source_topic, rejection_channel)
                decoder.add_reader(_select_parser(reading, self.zone), read)
            if reading.kind in SAMPLE_AND_HOLD_KINDS:
                for status_topic in reading.availability:
                    # A bridge's status topic has no {id}, so it cannot be routed to a fleet site.
                    if ("{id}" in status_topic) == ("{id}" in topic):
                        decoder = self._get_decoder(status_topic, rejection_channel)
                        decoder.availability_streams.append(index)

    def _get_conversion(self, channel: str, reading: MeterConfig) -> tuple[str, float, float]:
        """Return the channel's unit, and the factor and offset that convert raw values to it."""
        if units := UNITS_BY_KIND.get(reading.kind):
            unit = "kW" if reading.kind == "power" else "kWh"
            return unit, reading.scale * units[reading.unit or unit], 0.0
        if self.is_home and channel == TEMPERATURE:
            factor, offset = TO_CELSIUS[reading.unit or "°C"]
            return "°C", reading.scale * factor, offset
        return reading.unit or "", reading.scale, 0.0

    def _get_decoder(self, topic: str, channel: str) -> TopicDecoder:
        return self.decoders.setdefault(topic, TopicDecoder(topic, channel))


def _select_parser(meter: MeterConfig, zone: tzinfo) -> formats.PayloadParser:
    if meter.payload_format == "p1":
        return _get_p1_parser(parse_timezone(meter.timezone) if meter.timezone else zone)
    if meter.payload_format == "json" and meter.value:
        starts_at_index = parse_expression(meter.value)[0][0].keys[0].isdecimal()
        return formats.parse_json if starts_at_index else formats.parse_json_batch
    return PARSERS[meter.payload_format]


@cache
def _get_p1_parser(zone: tzinfo) -> formats.PayloadParser:
    return partial(parse_p1, zone)
