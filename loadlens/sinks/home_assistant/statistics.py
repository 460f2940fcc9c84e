"""The synchronisation of one home's hourly statistics with Home Assistant's recorder."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import batched
from math import isnan

import msgspec

from loadlens.models.calendar import Week
from loadlens.models.channels import MAINS
from loadlens.models.readings import DAY_S, HOUR_S
from loadlens.sinks.home_assistant.merge import (
    DECIMALS,
    StoredHour,
    compute_changed_rows,
    get_sum_before,
)
from loadlens.sinks.home_assistant.recorder import RecorderClient, Statistic, StatisticRow
from loadlens.sinks.home_assistant.series import HourlySeries, get_statistic_id, read_week_series
from loadlens.store import hours, restores
from loadlens.store.database import Db, get_meta, read_transaction, set_meta, write_transaction
from loadlens.store.sites import Site

WEEKS_PER_WINDOW = 4  # bounds the memory, and the length of the recorder's queue
MAX_TIME_S = 2**35

type StoredHours = dict[str, dict[int, StoredHour]]  # by statistic id and start


class _SyncState(msgspec.Struct):
    """What this store knows about the home's rows. A restore reverts it with the store."""

    known_until_s: int = 0  # the end of the newest mains row that this store wrote or found
    # Ranges with rows that this store did not write: those after its backup, or of another store.
    foreign_ranges: list[tuple[int, int]] = []
    restore_count: int = 0


class StatisticsSynchronizer:
    """Makes the statistics of the home `site` match the store. Costs have the unit `currency`."""

    def __init__(self, db: Db, client: RecorderClient, site: Site, currency: str) -> None:
        self._db, self._client, self._site, self._currency = db, client, site, currency
        self._mains_id = get_statistic_id(site.id, MAINS, "energy")
        self._statistics: dict[str, Statistic] = {}
        self._state_key = f"home_assistant_statistics:{site.key}"
        self._state = msgspec.json.decode(get_meta(db, self._state_key, b"{}"), type=_SyncState)

    def reconcile_history(self, amend_days: int) -> None:
        """Detect that the store or the recorder was reverted. Call first on each connection.

        Rows that the store does not know become foreign, including amendments to its last
        `amend_days`. If the recorder lacks the newest known row, all hours are written again.
        """
        state, restore_count = self._state, restores.get_restore_count(self._db)
        known_until_s = state.known_until_s
        response = self._client.read_rows([self._mains_id], known_until_s - HOUR_S)
        rows = response.get(self._mains_id)
        end_s = rows[-1].start_s + HOUR_S if rows else 0
        if end_s > known_until_s or restore_count != state.restore_count:
            from_s = max(known_until_s - amend_days * DAY_S, 0)
            state.foreign_ranges += self._find_differing_ranges(from_s, known_until_s)
            if end_s > known_until_s:
                state.foreign_ranges.append((known_until_s, end_s))
            state.known_until_s, state.restore_count = max(known_until_s, end_s), restore_count
            self._save_state()
        if end_s < known_until_s:
            self.write_hours(0)

    def write_hours(self, from_s: int) -> None:
        """Write the hours from `from_s` on, and the sums of all later rows, until committed."""
        weeks = hours.list_stored_weeks(
            self._db, self._site.key, self._site.zone, from_s, MAX_TIME_S
        )
        windows = list(batched(weeks, WEEKS_PER_WINDOW, strict=False))
        for index, window in enumerate(windows, 1):
            until_s = windows[index][0].start_s if index < len(windows) else None
            self._write_window(window, max(from_s, window[0].start_s), until_s)

    def _find_differing_ranges(self, from_s: int, until_s: int) -> list[tuple[int, int]]:
        """Return the hours in [from_s, until_s) whose mains row differs from the stored value."""
        if until_s <= from_s:
            return []
        buckets = hours.read_buckets(self._db, self._site.key, self._site.zone, from_s, until_s)
        stored_kwh = {hour.start_s: float(hour.value) for hour in buckets if hour.channel == MAINS}
        rows = self._client.read_rows([self._mains_id], from_s, until_s).get(self._mains_id, ())
        return [
            (row.start_s, row.start_s + HOUR_S)
            for row in rows
            if row.state != round(stored_kwh.get(row.start_s, -1), DECIMALS)
        ]

    def _write_window(self, weeks: Sequence[Week], from_s: int, until_s: int | None) -> None:
        stored_hours = self._read_stored_hours(weeks, from_s)
        if not self._statistics:
            return
        existing_rows = self._client.read_rows(self._statistics, from_s - HOUR_S, until_s)
        older_rows = self._read_older_rows(stored_hours, existing_rows, from_s)
        last_import = None
        # Mains is last, so that its newest row implies those of the other statistics.
        for statistic_id in sorted(self._statistics, key=self._mains_id.__eq__):
            rows = existing_rows.get(statistic_id, [])
            changed_rows = compute_changed_rows(
                stored_hours[statistic_id],
                (row for row in rows if row.start_s >= from_s),
                get_sum_before(rows or older_rows.get(statistic_id, []), from_s),
            )
            if changed_rows:
                if statistic_id == self._mains_id:
                    self._advance_known_time(changed_rows[-1].start_s + HOUR_S)
                self._client.import_rows(self._statistics[statistic_id], changed_rows)
                last_import = statistic_id, changed_rows[-1]
        if last_import:
            self._client.wait_for_commit(*last_import)

    def _read_stored_hours(self, weeks: Sequence[Week], from_s: int) -> StoredHours:
        stored_hours: StoredHours = defaultdict(dict)
        with read_transaction(self._db):
            for week in weeks:
                starts_s = week.get_hour_starts_s()
                is_foreign = starts_s < 0
                for range_from_s, range_until_s in self._state.foreign_ranges:
                    is_foreign |= (range_from_s <= starts_s) & (starts_s < range_until_s)
                for series in read_week_series(self._db, self._site, week):
                    mask = series.is_stored & (starts_s >= from_s)
                    # A foreign row may be a measurement, which an estimate must not overwrite.
                    keeps_row = is_foreign & ~series.is_measured
                    values = map(
                        StoredHour,
                        series.values[mask].tolist(),
                        keeps_row[mask].tolist(),
                        strict=True,
                    )
                    stored_hours[self._register_statistic(series)].update(
                        zip(starts_s[mask].tolist(), values, strict=True)
                    )
        return stored_hours

    def _read_older_rows(
        self, stored_hours: StoredHours, existing_rows: dict[str, list[StatisticRow]], from_s: int
    ) -> dict[str, list[StatisticRow]]:
        """Return daily rows before `from_s` for the statistics that resume after a gap."""
        statistic_ids = [
            statistic_id
            for statistic_id, hours_by_start in stored_hours.items()
            if statistic_id not in existing_rows
            and not all(isnan(hour.value) for hour in hours_by_start.values())
        ]
        return self._client.read_rows(statistic_ids, 0, from_s, "day") if statistic_ids else {}

    def _register_statistic(self, series: HourlySeries) -> str:
        statistic_id = get_statistic_id(self._site.id, series.name, series.quantity)
        name = f"{self._site.id} {series.title}"
        self._statistics[statistic_id] = (
            Statistic(statistic_id, name, "kWh", "energy")
            if series.quantity == "energy"
            else Statistic(statistic_id, f"{name} cost", self._currency or None, None)
        )
        return statistic_id

    def _advance_known_time(self, until_s: int) -> None:
        """Called before an import, so that a crash cannot make this store's own rows foreign."""
        if until_s > self._state.known_until_s:
            self._state.known_until_s = until_s
            self._save_state()

    def _save_state(self) -> None:
        with write_transaction(self._db):
            set_meta(self._db, self._state_key, msgspec.json.encode(self._state))
