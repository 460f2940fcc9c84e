"""Import of one site's history from a server, in windows that are committed one by one."""

import hashlib
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec

from loadlens.config.buildings import BuildingConfig
from loadlens.config.homes import HomeConfig
from loadlens.config.settings import Config
from loadlens.errors import InputError
from loadlens.files.diagnostics import quote_value, quote_values
from loadlens.files.limits import MIN_YEAR
from loadlens.metering.aggregation import BucketTiming
from loadlens.models.buildings import TEXT
from loadlens.models.calendar import format_local_time, get_hour_phase_s
from loadlens.models.channels import BUILT_IN_CHANNELS, EXPORT, TEMPERATURE
from loadlens.models.readings import HOUR_S, QUARTER_S, WEEK_S
from loadlens.pipeline.file_importer import format_change_count, format_time_range, get_sole_site_id
from loadlens.pipeline.history_importer import HistoryImporter
from loadlens.pipeline.pull import windows
from loadlens.pipeline.pull.reading_buffer import CONTEXT_S, ReadingBuffer
from loadlens.pipeline.pull.series import HistorySource, SeriesSpec, parse_series_spec
from loadlens.pipeline.pull.servers import ServerOptions, open_source
from loadlens.pipeline.pull.streams import SeriesStream, build_series_stream
from loadlens.sinks.base import PermanentWriteError, RetryableWriteError

MAX_WINDOW_S = 13 * WEEK_S
MAX_WINDOW_READINGS = 500_000  # of all series together, which limits the memory
EARLIEST_S = int(datetime(MIN_YEAR, 1, 1, tzinfo=UTC).timestamp())
RESUME_HINT = "Run the same command again to resume"


@dataclass(frozen=True)
class PullRequest:
    """The options of `import --from`. A naive `since` or `until` is in the site's time zone."""

    source_name: str
    server: ServerOptions
    series: Sequence[str] = ()
    site: str | None = None
    since: datetime | None = None
    until: datetime | None = None


class _Checkpoint(msgspec.Struct):
    """The progress of an unfinished import."""

    request_digest: str
    from_s: int  # the start of the next window
    buffers_from_s: list[float]
    first_s: int | None = None  # the range and the totals of what has been imported
    end_s: int = 0
    bucket_count: int = 0
    change_count: int = 0
    channels: dict[str, bool] = {}


class HistoryPull:
    """Imports the history of `request` through `history`. Warnings go to `report_warning`."""

    def __init__(
        self,
        history: HistoryImporter,
        config: Config,
        request: PullRequest,
        report_warning: Callable[[str], None],
    ) -> None:
        self._history, self._config, self._request = history, config, request
        self._report_warning, self._warning_keys = report_warning, set[object]()
        self._site_id = request.site or get_sole_site_id(config.entries)
        self._entry = entry = self._find_entry()
        self._zone = config.get_timezone(entry)
        self._hour_timing = BucketTiming(HOUR_S, get_hour_phase_s(self._zone))
        if isinstance(entry, BuildingConfig):
            self._units = config.get_record_units(entry)
        else:
            self._units = dict.fromkeys([*BUILT_IN_CHANNELS, *entry.submeters], "kWh")
            self._units[TEMPERATURE] = "°C"
        # The open hour is left to live metering.
        now_s = int(time.time())
        self._from_s = self._floor_to_hour(max(self._to_unix_s(request.since, 0), EARLIEST_S))
        self._until_s = self._floor_to_hour(min(self._to_unix_s(request.until, now_s), now_s))
        if self._from_s >= self._until_s:
            raise InputError("--since must be at least an hour before --until and before now")

    def import_history(self, report_progress: Callable[[str, int, int], None]) -> str:
        """Import all windows, resuming an interrupted import, and return a summary line.

        `report_progress(stage, completed, total)` is called before and after each window.
        """
        request = self._request
        specs = list(map(parse_series_spec, request.series))
        self._validate_specs(specs)
        try:
            with closing(open_source(request.source_name, self._config, request.server)) as source:
                if not specs:
                    specs = source.list_default_specs()
                    self._report_warning(f"Reading {_format_specs(specs)}.")
                streams = self._open_streams(source, specs)
                identity = (
                    source.address,
                    [stream.series.spec for stream in streams],
                    request.since,
                    request.until,
                )
                digest = hashlib.sha256(repr(identity).encode()).hexdigest()
                checkpoint = self._import_windows(streams, digest, report_progress)
        except KeyboardInterrupt:
            self._report_warning(f"{RESUME_HINT}.")
            raise
        except (RetryableWriteError, PermanentWriteError) as error:
            has_checkpoint = self._history.read_checkpoint(self._site_id)
            remedy = RESUME_HINT if has_checkpoint else "Check the server and its url"
            raise InputError(f"{error}. {remedy}") from None
        if checkpoint.first_s is None:
            raise InputError(
                f"{self._site_id}: the series have no valid readings that the store lacks"
            )
        is_home = self._entry.kind == "home"
        return (
            f"{self._site_id}: {checkpoint.bucket_count} {'hours' if is_home else 'quarter hours'} "
            f"of {', '.join(checkpoint.channels)}, "
            f"{format_time_range(checkpoint.first_s, checkpoint.end_s, self._zone)}. "
            + format_change_count(checkpoint.change_count, "week" if is_home else "record")
        )

    def _find_entry(self) -> HomeConfig | BuildingConfig:
        if entry := self._history.find_entry(self._site_id):
            return entry
        site_ids = quote_values([entry.id for entry in self._config.entries])
        raise InputError(f"the config has no site {quote_value(self._site_id)}, only {site_ids}.")

    def _to_unix_s(self, moment: datetime | None, default_s: int) -> float:
        if moment is None:
            return default_s
        return moment.replace(tzinfo=moment.tzinfo or self._zone).timestamp()

    def _floor_to_hour(self, time_s: float) -> int:
        return int(self._hour_timing.floor_to_bucket(time_s))

    def _validate_specs(self, specs: list[SeriesSpec]) -> None:
        if not specs and self._entry.kind == "building":
            names = quote_values(list(self._units))
            raise InputError(f"give --series VARIABLE=SOURCE for one or more of {names}")
        for index, spec in enumerate(specs):
            if spec.name not in self._units:
                raise spec.make_error(
                    f"{self._site_id} has no {quote_value(spec.name)}. Add that meter to the "
                    f"config, or use one of {quote_values(list(self._units))}"
                )
            if spec in specs[:index]:
                raise spec.make_error("this is given twice, which would count it twice")

    def _open_streams(self, source: HistorySource, specs: list[SeriesSpec]) -> list[SeriesStream]:
        span_s = self._from_s - CONTEXT_S, self._until_s + CONTEXT_S
        all_series = []
        for spec in specs:
            if series := source.open_series(spec, *span_s, is_text=self._units[spec.name] == TEXT):
                all_series.append(series)
            else:
                self._report_warning(f"{_format_specs([spec])} has no readings in that period.")
        if not all_series:
            raise InputError("no series has readings. Check --series, --since and --until")
        has_export = any(series.spec.name == EXPORT for series in all_series)
        return [
            build_series_stream(series, self._entry, self._units[series.spec.name], has_export)
            for series in all_series
        ]

    def _import_windows(
        self,
        streams: list[SeriesStream],
        digest: str,
        report_progress: Callable[[str, int, int], None],
    ) -> _Checkpoint:
        # An interval may be stamped at either end.
        first_s = min(source.series.first_s - (source.stream.period_s or 0) for source in streams)
        last_s = max(source.series.last_s + (source.stream.period_s or 0) for source in streams)
        from_s = max(self._floor_to_hour(first_s), self._from_s)
        end_s = min(self._floor_to_hour(last_s) + 2 * HOUR_S, self._until_s)
        checkpoint = self._load_checkpoint(digest) or _Checkpoint(
            digest, from_s, [from_s - CONTEXT_S] * len(streams)
        )
        buffers = list(map(ReadingBuffer, streams, checkpoint.buffers_from_s, strict=True))
        groups = windows.group_concurrent_buffers(buffers)
        stage = f"Reading {self._request.source_name}"
        while checkpoint.from_s < end_s:
            report_progress(stage, checkpoint.from_s - from_s, end_s - from_s)
            until_s = min(checkpoint.from_s + MAX_WINDOW_S, end_s)
            for buffer in buffers:
                max_readings = MAX_WINDOW_READINGS // len(buffers)
                until_s = buffer.fetch_window(checkpoint.from_s, until_s, max_readings)
            self._write_window(groups, checkpoint, until_s, end_s)
            for buffer in buffers:
                buffer.discard_before(until_s)
            checkpoint.from_s = until_s
            checkpoint.buffers_from_s = [buffer.first_s for buffer in buffers]
            # Saved after the window, which is harmless to write twice.
            self._history.write_checkpoint(self._site_id, msgspec.json.encode(checkpoint))
        self._history.write_checkpoint(self._site_id, b"")
        report_progress(stage, 1, 1)
        return checkpoint

    def _load_checkpoint(self, digest: str) -> _Checkpoint | None:
        if not (encoded := self._history.read_checkpoint(self._site_id)):
            return None
        checkpoint = msgspec.json.decode(encoded, type=_Checkpoint)
        if checkpoint.request_digest != digest:
            return None
        self._report_warning(f"Resuming at {format_local_time(checkpoint.from_s, self._zone)}.")
        return checkpoint

    def _write_window(
        self, groups: list[list[ReadingBuffer]], checkpoint: _Checkpoint, until_s: int, end_s: int
    ) -> None:
        """Store the buckets from `checkpoint.from_s` to `until_s`, and add them to its totals."""
        history, site_id, is_home = self._history, self._site_id, self._entry.kind == "home"
        timing = self._hour_timing if is_home else BucketTiming(QUARTER_S, 0)
        metered = []
        for group in groups:
            channels, rejections = windows.meter_group(group, checkpoint.from_s, until_s, timing)
            metered.append(channels)
            for channel, reason, message in rejections:
                if (channel, reason) not in self._warning_keys:
                    self._warning_keys.add((channel, reason))
                    self._report_warning(f"{channel}: {message}.")
        if is_home:
            names = {*self._entry.meters, *(group[0].source.stream.channel for group in groups)}
            hours = windows.build_hours(metered, names)
            keys = [(hour.start_s, hour.channel) for hour in hours]
            if hours:
                checkpoint.change_count += history.add_hours(site_id, hours, end_s)
        else:
            values, estimated = windows.build_records(groups, metered, self._units)
            keys = [(start_s, name) for start_s, record in values.items() for name in record]
            if values:
                checkpoint.change_count += history.add_records(site_id, values, estimated)
        if starts_s := {start_s for start_s, _ in keys}:
            checkpoint.first_s = checkpoint.first_s or min(starts_s)
            checkpoint.end_s = max(starts_s) + timing.bucket_s
            checkpoint.bucket_count += len(starts_s)
            checkpoint.channels |= {name: True for _, name in keys}


def _format_specs(specs: list[SeriesSpec]) -> str:
    return ", ".join(f"{spec.name} from {quote_value(spec.source)}" for spec in specs)
