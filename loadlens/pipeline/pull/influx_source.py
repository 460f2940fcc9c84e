"""History from InfluxDB through InfluxQL, which every version serves at /query."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import pairwise
from math import nan
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from loadlens.config.endpoints import InfluxConfig
from loadlens.decoding.decoder import parse_state
from loadlens.decoding.formats import PayloadError
from loadlens.errors import InputError
from loadlens.files.diagnostics import quote_value, quote_values
from loadlens.files.header_patterns import split_unit
from loadlens.files.readings import MAX_STATE_HOLD_S
from loadlens.models.units import TO_CELSIUS, TO_KILO
from loadlens.pipeline.pull.series import TAG_PREFIX, Page, RemoteSeries, SeriesSpec
from loadlens.sinks.influx.connection import InfluxConnection
from loadlens.sinks.influx.queries import quote_identifier, quote_string, send_statement

PAGE_POINTS = 50_000
NS_PER_S = 10**9
ANY_TAG_VALUE = "*"
HOME_ASSISTANT_TAGS = {"domain", "entity_id"}  # its integration writes a state only if it changes


class _Series(msgspec.Struct):
    values: list[list[Any]] = []
    tags: dict[str, str] = {}


class _Result(msgspec.Struct):
    series: list[_Series] = []
    error: str | None = None


class _Response(msgspec.Struct):
    results: tuple[_Result]


class InfluxSource:
    """A `HistorySource` for the database or bucket of `config`."""

    def __init__(self, config: InfluxConfig) -> None:
        self.address = f"{config.url} {config.database or config.bucket}"
        self._connection = InfluxConnection(config)

    def list_default_specs(self) -> list[SeriesSpec]:
        raise InputError(
            "--from influxdb needs --series, such as --series mains=MEASUREMENT,field=FIELD,unit=W."
            f" The measurements are: {self._format_measurements()}"
        )

    def open_series(
        self, spec: SeriesSpec, from_s: int, until_s: int, *, is_text: bool
    ) -> RemoteSeries | None:
        measurement = ".".join(
            quote_identifier(name) for name in (spec.retention_policy, spec.source) if name
        )
        field = self._resolve_field(spec, measurement, is_text)
        tag_filters = "".join(
            f" AND {quote_identifier(key)}::tag = {quote_string(value)}"
            for key, value in spec.tags.items()
            if value != ANY_TAG_VALUE
        )
        column = f"{quote_identifier(field)}::field"
        selection = f"FROM {measurement} WHERE time <= {until_s * NS_PER_S}{tag_filters}"
        grouped_selection = f"{selection} AND time >= {from_s * NS_PER_S} GROUP BY *"
        firsts = self._run_query(f"SELECT first({column}) {grouped_selection}")
        lasts = self._run_query(f"SELECT last({column}) {grouped_selection}")
        if not (firsts and lasts):
            self._validate_tags(spec, measurement)
            return None
        _validate_single_meter(spec, firsts, lasts)
        first_ns = min(series.values[0][0] for series in firsts)
        last_ns = max(series.values[0][0] for series in lasts)
        is_change_log = is_text and firsts[0].tags.keys() >= HOME_ASSISTANT_TAGS
        stated_values = {
            "field": field,
            "unit": spec.unit or _find_unit(field) or _find_unit(spec.source),
            "max_gap": spec.max_gap or (MAX_STATE_HOLD_S if is_change_log else None),
        }
        iter_pages = partial(self._iter_pages, f"SELECT {column} {selection}", last_ns, is_text)
        return RemoteSeries(
            spec.model_copy(update=stated_values),
            first_ns / NS_PER_S,
            last_ns / NS_PER_S,
            iter_pages,
        )

    def close(self) -> None:
        self._connection.close()

    def _iter_pages(
        self, statement: str, last_ns: int, is_text: bool, from_s: float
    ) -> Iterator[Page]:
        # A short page is not the last one: the server's max-row-limit may have cut it.
        cursor_ns = int(from_s) * NS_PER_S
        while cursor_ns <= last_ns and (
            result := self._run_query(f"{statement} AND time >= {cursor_ns} LIMIT {PAGE_POINTS}")
        ):
            times_ns, cells = zip(*result[0].values, strict=True)
            cursor_ns = times_ns[-1] + 1
            whole_s, fraction_ns = np.divmod(np.array(times_ns, np.int64), NS_PER_S)
            yield Page(whole_s + fraction_ns / NS_PER_S, _convert_cells(cells, is_text))

    def _resolve_field(self, spec: SeriesSpec, measurement: str, is_text: bool) -> str:
        fields = self._list_values(f"SHOW FIELD KEYS FROM {measurement}")
        if not fields:
            raise spec.make_error(
                f"there is no such measurement among {self._format_measurements()}. "
                "Check its name, --database and retention_policy"
            )
        defaults = ["state"] * is_text + ["value"] + fields * (len(fields) == 1)
        for field in [spec.field] if spec.field else defaults:
            if field in fields:
                return field
        raise spec.make_error(f"add field=NAME with one of {quote_values(fields)}")

    def _validate_tags(self, spec: SeriesSpec, measurement: str) -> None:
        """Raise InputError if a tag of `spec` has a key or value that `measurement` lacks."""
        keys = self._list_values(f"SHOW TAG KEYS FROM {measurement}")
        for key, value in spec.tags.items():
            if key not in keys:
                raise spec.make_error(
                    f"{quote_value(key)} is none of the tags {quote_values(keys)}"
                )
            statement = f"SHOW TAG VALUES FROM {measurement} WITH KEY = {quote_identifier(key)}"
            if value not in (values := self._list_values(statement, 1)) + ["", ANY_TAG_VALUE]:
                raise spec.make_error(
                    f"the tag {quote_value(key)} is never {quote_value(value)}. "
                    f"Use one of {quote_values(values)}"
                )

    def _format_measurements(self) -> str:
        return quote_values(self._list_values("SHOW MEASUREMENTS")) or "none"

    def _list_values(self, statement: str, column: int = 0) -> list[str]:
        rows = (row for series in self._run_query(statement) for row in series.values)
        return list(dict.fromkeys(row[column] for row in rows))

    def _run_query(self, statement: str) -> list[_Series]:
        response = send_statement(self._connection, "GET", statement)
        with suppress(msgspec.DecodeError):
            (result,) = msgspec.json.decode(response.text, type=_Response).results
            if response.status == 200 and result.error is None:
                return [series for series in result.series if series.values]
        remedy = "Check --url"
        if response.status in (401, 403):
            remedy = (
                "Give credentials that may read it: --username and --password-file, or "
                "--token-file. Those of the config are only sent to the url in [influxdb]"
            )
        elif "database not found" in response.text:
            remedy = (
                "Check --database. On InfluxDB 2, the token must be allowed to read the bucket, "
                "and the bucket needs a mapping: `influx v1 dbrp list` shows it"
            )
        raise InputError(
            f"InfluxDB at {self.address} answered {response.status} ({response.reason}). {remedy}"
        )


def _validate_single_meter(spec: SeriesSpec, firsts: list[_Series], lasts: list[_Series]) -> None:
    """Raise InputError if series overlap in time. One meter's tags may change, as its host does."""
    ranges_ns: dict[tuple[tuple[str, str], ...], list[int]] = {}
    for series in firsts + lasts:
        tags = tuple(pair for pair in series.tags.items() if pair[0] not in spec.tags)
        ranges_ns.setdefault(tags, []).append(series.values[0][0])
    ordered = sorted((min(times), max(times), tags) for tags, times in ranges_ns.items())
    for (_, end_ns, tags), (start_ns, _, other_tags) in pairwise(ordered):
        if start_ns <= end_ns:
            values_by_key = {
                key: sorted({dict(candidate).get(key, "") for candidate in ranges_ns})
                for key, _ in sorted(set(tags) ^ set(other_tags))
            }
            key = max(values_by_key, key=lambda key: (key == "entity_id", len(values_by_key[key])))
            raise spec.make_error(
                f"{len(ordered)} series match. Select one with {TAG_PREFIX}{key}=VALUE, from "
                f"{quote_values(values_by_key[key])}. Repeat --series to add several up, or write "
                f"{TAG_PREFIX}{key}={ANY_TAG_VALUE} if they are all one meter"
            )


def _find_unit(name: str) -> str | None:
    """Return the unit that `name` is, as in Home Assistant's measurements, or that it contains."""
    unit = name if name in TO_KILO or name.startswith("°") else split_unit(name)[1]
    return unit if unit in TO_KILO or unit in TO_CELSIUS else None


def _convert_cells(cells: tuple[Any, ...], is_text: bool) -> NDArray[Any]:
    if is_text:
        return np.array(list(map(_parse_state_cell, cells)), object)
    try:
        return np.array(cells, float)
    except ValueError:
        return np.array(list(map(_parse_number, cells)))


def _parse_state_cell(cell: Any) -> str | None:
    try:
        return parse_state(cell)
    except PayloadError:
        return None  # too long for a state


def _parse_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return nan  # such as "unavailable"
