"""Extraction of samples from MQTT payloads."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Any, Literal

from loadlens.decoding.formats import (
    MAX_DOCUMENTS,
    MAX_PAYLOAD_BYTES,
    PayloadError,
    PayloadParser,
    RelativeTime,
    format_excerpt,
)
from loadlens.decoding.meter_config import MeterConfig
from loadlens.decoding.paths import MISSING, SumOperands, compile_finder, compile_rank_finder
from loadlens.decoding.timestamps import build_timestamp_parser, parse_timezone
from loadlens.models.readings import Sample, join_rank

MAX_MAGNITUDE = 1e20  # above any 64-bit counter
MAX_TEXT_LENGTH = 200
NULL_STRINGS = frozenset({"", "null", "none", "unknown", "unavailable", "n/a", "-"})
SAMPLE_AND_HOLD_KINDS = ("power", "gauge", "state")

_OFFLINE_PATTERN = re.compile(
    rb'\s*+(\{\s*+"(state|status|online)"\s*+:\s*+)?"?(offline|false|unavailable|lost|0)"?\s*+($|[,}])',
    re.IGNORECASE,
)
_NULL_PAYLOADS = (b"", b"nan", b"NaN", b"null", b"None", b"unknown", b"unavailable")

# The flow direction to keep when phases are not netted.
FlowDirection = Literal["in", "out"]
ReadFunction = Callable[[Any, float], Sample | None]


class SampleReader:
    """Extracts one stream's sample from a parsed document.

    `stream_index` is the stream's index in the site plan, and `zone` the default time zone.
    `conversion` is the `(factor, offset)` from raw values to the stream's unit. With `direction`,
    only the phases that flow in that direction are summed.
    """

    def __init__(
        self,
        stream_index: int,
        meter: MeterConfig,
        zone: tzinfo,
        conversion: tuple[float, float],
        direction: FlowDirection | None = None,
    ) -> None:
        self.stream_index = stream_index
        self.meter = meter
        self._factor, self._offset = conversion
        self._direction = direction
        self._find_value: Callable[[Any], Any] = (
            compile_finder(meter.value, meter.within) if meter.value else lambda text: text
        )
        self._find_time = compile_finder(meter.time) if meter.time else None
        self._find_serial = compile_finder(meter.serial, meter.within) if meter.serial else None
        self._parse_timestamp = build_timestamp_parser(
            meter.time_format, parse_timezone(meter.timezone) if meter.timezone else zone
        )
        self._conditions = [
            (compile_finder(path, meter.within), set(map(_format_scalar, values)), must_match)
            for conditions, must_match in ((meter.where, True), (meter.skip, False))
            for path, values in conditions.items()
        ]
        self._find_rank = (
            compile_rank_finder(meter.value, meter.within) if meter.ranked and meter.value else None
        )
        self._negative_conditions = [
            (compile_finder(path, meter.within), set(map(_format_scalar, values)))
            for path, values in meter.negative_if.items()
        ]
        self._modulus = meter.effective_modulus
        self._use_fast_path = not (
            meter.invalid or self._modulus or direction or meter.kind == "state"
        )

    def read_sample(self, document: Any, reference_time_s: float) -> Sample | None:
        """Return the sample in `document`, or None if it is filtered out or has a null value.

        `reference_time_s` is the site's current Unix time. Raises PayloadError for an invalid value
        or timestamp.
        """
        for find_value, condition_values, must_match in self._conditions:
            if (_format_scalar(find_value(document)) in condition_values) != must_match:
                return None
        raw_value = self._find_value(document)
        for find_value, condition_values in self._negative_conditions:
            if (
                type(raw_value) in (int, float, str)
                and _format_scalar(find_value(document)) in condition_values
                and (number := self._parse_number(raw_value))
            ):
                raw_value = -abs(number)
        value: float | str | None
        if (
            self._use_fast_path
            and type(raw_value) is float
            and -MAX_MAGNITUDE < raw_value < MAX_MAGNITUDE
        ):
            value = raw_value * self._factor + self._offset
        elif raw_value is MISSING:
            return self._handle_missing_value(document)
        elif (value := self._convert_value(raw_value)) is None:
            is_offline = raw_value == "unavailable" and self.meter.kind in SAMPLE_AND_HOLD_KINDS
            if not is_offline:
                return None
        time_s = serial = None
        if self._find_time:
            timestamp = self._find_time(document)
            if type(timestamp) is str:
                time_s = self._parse_timestamp(timestamp, reference_time_s)
            else:
                time_s = self._parse_non_string_timestamp(timestamp, document, reference_time_s)
        if self._find_serial:
            serial = _format_scalar(self._find_serial(document))[:MAX_TEXT_LENGTH] or None
        if self._find_rank and (rank := self._find_rank(document)):
            serial = join_rank(rank, serial)
        return self.stream_index, time_s, value, serial

    def _handle_missing_value(self, document: Any) -> Sample | None:
        if self.meter.partial or (type(document) is str and document in NULL_STRINGS):
            return None
        path = " ".join(str(self.meter.value).split())
        raise PayloadError(
            "no_value", f"nothing at `{path}` in {format_excerpt(document)}; check `value`"
        )

    def _parse_non_string_timestamp(
        self, timestamp: Any, document: Any, reference_time_s: float
    ) -> float | None:
        if timestamp is MISSING:
            raise PayloadError(
                "no_time",
                f"nothing at `{self.meter.time}` in {format_excerpt(document)}; check `time`, "
                "or end it with ? if only some messages have one",
            )
        if type(timestamp) is RelativeTime:
            timestamp = reference_time_s + timestamp.offset_s
        return None if timestamp is None else self._parse_timestamp(timestamp, reference_time_s)

    def _convert_value(self, raw_value: Any) -> float | str | None:
        if self.meter.kind == "state":
            return parse_state(raw_value)
        terms = self._parse_terms(raw_value)
        if not terms:
            return None
        if self._direction:
            sign = 1 if self._direction == "in" else -1
            return sum(max(0.0, sign * term * self._factor) for term in terms)
        return sum(terms) * self._factor + self._offset

    def _parse_terms(self, raw_value: Any) -> list[float] | None:
        """Return the signed terms that sum to the reading, or None if any term is null."""
        added, subtracted = raw_value if type(raw_value) is SumOperands else ([raw_value], [])
        terms = []
        for sign, operands in ((1, added), (-1, subtracted)):
            for operand in operands:
                for phase in operand if type(operand) is list else (operand,):
                    number = self._parse_number(phase)
                    if number is None:
                        return None
                    terms.append(sign * number)
        return terms

    def _parse_number(self, raw_value: Any) -> float | None:
        if raw_value is None or (
            type(raw_value) is str and raw_value.strip().lower() in NULL_STRINGS
        ):
            return None
        try:
            if type(raw_value) is bool and self.meter.kind != "gauge":
                raise TypeError
            number = float(raw_value)
        except OverflowError:
            number = MAX_MAGNITUDE
        except ValueError, TypeError:
            raise PayloadError(
                "not_a_number",
                f"{format_excerpt(raw_value)} is not a number; check `value` and `topic`",
            ) from None
        if number != number or number in self.meter.invalid:
            return None
        if abs(number) >= MAX_MAGNITUDE:
            raise PayloadError(
                "out_of_range", f"{format_excerpt(raw_value)} is too large to be a reading"
            )
        if self._modulus:
            number %= self._modulus
            if self.meter.kind != "register" and number >= self._modulus / 2:
                number -= self._modulus  # two's complement
        return number


def read_larger_sample(
    read: ReadFunction, read_alternative: ReadFunction, document: Any, reference_time_s: float
) -> Sample | None:
    """Return the larger of the samples that `read` and `read_alternative` find in `document`."""
    sample = read(document, reference_time_s)
    try:
        alternative = sample and read_alternative(document, reference_time_s)
    except PayloadError:
        return sample
    if not (sample and alternative):
        return sample
    values: list[Any] = [sample[2], alternative[2]]
    return sample[0], sample[1], max(values), sample[3]


def _format_scalar(value: Any) -> str:
    """Format a scalar so that 7, 7.0 and "7" compare equal. Return "" for any other type."""
    if type(value) is bool:
        return str(value).lower()
    if type(value) is float and value.is_integer():
        return str(int(value))
    return str(value) if type(value) in (str, int, float) else ""


def parse_state(raw_value: Any) -> str | None:
    """Return `raw_value` as a state's text, or None if it means offline. Raises PayloadError."""
    text = _format_scalar(raw_value).strip()
    if isinstance(raw_value, dict | list | SumOperands) or len(text) > MAX_TEXT_LENGTH:
        raise PayloadError(
            "not_a_state",
            f"{format_excerpt(raw_value)} is not text of up to {MAX_TEXT_LENGTH} characters; "
            "check `value`",
        )
    return None if text in ("", "nan", "unknown", "unavailable") else text


@dataclass(slots=True)
class TopicDecoder:
    """Decodes the messages of one topic filter for all the streams that use it."""

    topic: str  # an MQTT topic filter, which may contain {id}
    channel: str  # the channel under which rejections are counted
    readers: list[tuple[PayloadParser, list[ReadFunction]]] = field(default_factory=list)
    # Indices of the streams whose held value an "offline" message on this topic invalidates.
    availability_streams: list[int] = field(default_factory=list)

    def add_reader(self, parse: PayloadParser, read: ReadFunction) -> None:
        """Register `read` for the documents of `parse`. Each parser runs once per message."""
        for registered_parser, readers in self.readers:
            if registered_parser is parse:
                readers.append(read)
                return
        self.readers.append((parse, [read]))

    def decode_payload(self, payload: bytes, reference_time_s: float) -> Sequence[Sample]:
        """Return the samples in `payload`. `reference_time_s` is the site's current Unix time.

        An invalid value raises PayloadError only if no other sample could be read.
        """
        if len(payload) > MAX_PAYLOAD_BYTES:
            raise PayloadError(
                "too_large",
                f"the payload has {len(payload)} bytes; the limit is {MAX_PAYLOAD_BYTES}",
            )
        if self.availability_streams and _OFFLINE_PATTERN.match(payload):
            return [(index, None, None, None) for index in self.availability_streams]
        samples: list[Sample] = []
        first_error = None
        for parse, readers in self.readers:
            try:
                documents = parse(payload)
            except PayloadError as error:
                first_error = first_error or error
                continue
            if len(documents) > MAX_DOCUMENTS:
                raise PayloadError("too_large", f"the payload exceeds {MAX_DOCUMENTS} readings")
            for document in documents:
                for read in readers:
                    try:
                        if sample := read(document, reference_time_s):
                            samples.append(sample)
                    except PayloadError as error:
                        first_error = first_error or error
            if len(documents) > 1:
                _check_single_meter(samples)
        if first_error and not samples and payload.strip() not in _NULL_PAYLOADS:
            raise first_error
        return samples


def _check_single_meter(samples: list[Sample]) -> None:
    values: dict[tuple[int, float | None], object] = {}
    for index, time_s, value, _ in samples:
        if values.setdefault((index, time_s), value) != value:
            raise PayloadError(
                "several_meters",
                "the message has different values for one timestamp; select a meter with `where`",
            )
