"""History from the hourly long-term statistics of Home Assistant's recorder."""

from collections.abc import Iterator
from difflib import get_close_matches
from functools import partial
from itertools import chain
from typing import Any, Literal

import msgspec
import numpy as np

from loadlens.config.endpoints import HomeAssistantConfig
from loadlens.errors import InputError
from loadlens.files.diagnostics import quote_values
from loadlens.models.calendar import format_iso_utc
from loadlens.models.channels import BATTERY, EXPORT, MAINS, SOLAR
from loadlens.models.readings import DAY_S, HOUR_S
from loadlens.pipeline.pull.series import Page, RemoteSeries, SeriesSpec
from loadlens.sinks.base import PermanentWriteError, RetryableWriteError
from loadlens.sinks.home_assistant.recorder import RecorderClient, TokenRefusedError

PAGE_S = 90 * DAY_S
FIRST_YEAR_S = 1_000_000_000  # 2001: earlier statistics have a wrong clock
# Without a requested unit, the recorder converts to whichever unit the sensor displays today.
UNIT_BY_CLASS = {"energy": "kWh", "power": "kW", "temperature": "°C"}
SUPPORTED_KEYS = {"name", "source", "unit", "scale"}
# The channel and sign of each key, by the type of the Energy dashboard's source.
DASHBOARD_FLOWS = {
    "grid": {"stat_energy_from": (MAINS, 1), "stat_energy_to": (EXPORT, 1)},
    "solar": {"stat_energy_from": (SOLAR, 1)},
    "battery": {
        "stat_energy_to": (BATTERY, 1),
        "stat_energy_from": (BATTERY, -1),
        "stat_energy_from_grid": (BATTERY, 1),
        "stat_energy_from_solar": (BATTERY, 1),
        "stat_energy_to_home": (BATTERY, -1),
        "stat_energy_to_grid": (BATTERY, -1),
    },
}


class _Metadata(msgspec.Struct):
    statistic_id: str
    has_sum: bool
    unit_class: str | None = None
    display_unit_of_measurement: str | None = None


class _Row(msgspec.Struct, gc=False):
    start_ms: float = msgspec.field(name="start")
    end_ms: float = msgspec.field(name="end")
    sum: float | None = None
    mean: float | None = None


class HomeAssistantSource(RecorderClient):
    """A `HistorySource` for the server of `config`. Any user's `token` may read statistics."""

    def __init__(self, config: HomeAssistantConfig, token: str) -> None:
        self.address = str(config.url)
        try:
            super().__init__(config, token)
        except TokenRefusedError:
            raise InputError(
                f"{self.address} refused the token. Create a long-lived access token in your "
                "Home Assistant profile, and give its file with --token-file"
            ) from None

    def list_default_specs(self) -> list[SeriesSpec]:
        """Return the grid, solar and battery statistics of the Energy dashboard."""
        try:
            preferences = self._run_command({"type": "energy/get_prefs"}, dict[str, Any])
        except PermanentWriteError, RetryableWriteError:
            if not self.is_open:
                raise
            preferences = {}  # the dashboard is not set up
        specs = {}
        for source in preferences.get("energy_sources", ()):
            # Older versions list the meters of a grid connection in flow_from and flow_to.
            for flow in (source, *source.get("flow_from", ()), *source.get("flow_to", ())):
                for key, (name, sign) in DASHBOARD_FLOWS.get(source["type"], {}).items():
                    if flow.get(key):
                        specs[flow[key]] = SeriesSpec(name=name, source=flow[key], scale=sign)
        if not any(spec.name == MAINS for spec in specs.values()):
            statistics = self._list_statistics()
            ids = [key for key in statistics if statistics[key].unit_class in ("energy", "power")]
            raise InputError(
                f"the Energy dashboard of {self.address} has no grid consumption. Name it with "
                f"--series mains=STATISTIC, from: {quote_values(sorted(ids)) or 'none'}"
            )
        return list(specs.values())

    def open_series(
        self, spec: SeriesSpec, from_s: int, until_s: int, *, is_text: bool
    ) -> RemoteSeries | None:
        if is_text:
            raise spec.make_error("Home Assistant keeps no statistics of states. Leave it out")
        for key in sorted(spec.model_dump(exclude_defaults=True).keys() - SUPPORTED_KEYS):
            raise spec.make_error(f"{key} is only for --from influxdb")
        statistics = self._list_statistics()
        if (metadata := statistics.get(spec.source)) is None:
            similar_ids = get_close_matches(spec.source, statistics, 5, cutoff=0)
            raise spec.make_error(
                "there is no such statistic: a sensor needs a state_class to have one. "
                f"The most similar are: {quote_values(similar_ids) or 'none'}"
            )
        # A month's row shows where its hours are, which saves paging through empty years.
        months = self._read_rows(metadata, FIRST_YEAR_S, until_s, "month")
        hours = [
            row.start_ms / 1000
            for month in months[:1] + months[-1:]
            for row in self._read_rows(metadata, month.start_ms / 1000, month.end_ms / 1000)
        ]
        if not hours or max(hours) < from_s:
            return None
        first_s, last_s = min(hours), max(hours) + HOUR_S
        unit = UNIT_BY_CLASS.get(metadata.unit_class or "", metadata.display_unit_of_measurement)
        stated_values: dict[str, Any] = {"unit": spec.unit or unit, "kind": "register"}
        if not metadata.has_sum:
            kind = "power" if metadata.unit_class == "power" else "gauge"
            stated_values |= {"kind": kind, "max_gap": 2 * HOUR_S}
        iter_pages = partial(self._iter_pages, metadata, first_s, last_s)
        spec = spec.model_copy(update=stated_values)
        return RemoteSeries(spec, first_s, last_s, iter_pages)

    def _iter_pages(
        self, metadata: _Metadata, first_s: float, last_s: float, from_s: float
    ) -> Iterator[Page]:
        for page_s in range(int(max(from_s - HOUR_S, first_s)), int(last_s), PAGE_S):
            if rows := self._read_rows(metadata, page_s, page_s + PAGE_S):
                is_first = page_s == first_s
                yield _convert_sums(rows, is_first) if metadata.has_sum else _convert_means(rows)

    def _list_statistics(self) -> dict[str, _Metadata]:
        statistics = self._run_command({"type": "recorder/list_statistic_ids"}, list[_Metadata])
        return {metadata.statistic_id: metadata for metadata in statistics}

    def _read_rows(
        self,
        metadata: _Metadata,
        from_s: float,
        until_s: float,
        period: Literal["hour", "month"] = "hour",
    ) -> list[_Row]:
        command = {
            "type": "recorder/statistics_during_period",
            "statistic_ids": [metadata.statistic_id],
            "start_time": format_iso_utc(from_s),
            "end_time": format_iso_utc(until_s),
            "period": period,
            "types": ["sum" if metadata.has_sum else "mean"],
            "units": UNIT_BY_CLASS,
        }
        return list(chain(*self._run_command(command, dict[str, list[_Row]]).values()))


def _convert_sums(rows: list[_Row], is_first: bool) -> Page:
    """Return `rows` as the readings of a register. `sum` is its value at the end of the hour."""
    time_s = np.array([row.end_ms / 1000 for row in rows])
    sums = np.array([row.sum for row in rows], float)
    # A sum starts at zero, unless the statistic was imported with the meter's own total.
    changes = np.nan_to_num(np.diff(sums, append=sums[-1]))
    if is_first and 0 < sums[0] <= 2 * np.quantile(changes, 0.95, method="higher"):
        return Page(np.append(time_s[0] - HOUR_S, time_s), np.append(0.0, sums))
    return Page(time_s, sums)


def _convert_means(rows: list[_Row]) -> Page:
    """Return `rows` as held values, each followed by an end that the next row may replace."""
    time_s = np.array([(row.start_ms, row.end_ms) for row in rows]) / 1000
    return Page(time_s.ravel(), np.array([(row.mean, None) for row in rows], float).ravel())
