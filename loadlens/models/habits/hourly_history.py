"""A cache of the hourly energy and peak power of a building's meters, with the temperature."""

from collections.abc import Mapping
from itertools import batched
from math import isnan
from zoneinfo import ZoneInfo

import numpy as np

from loadlens.arrays import Floats, Ints
from loadlens.models.baseline.load import HourlyLoad, find_load_variables, find_temperature_variable
from loadlens.models.calendar import HOURS_PER_DAY, get_hour_phase_s, get_utc_offsets_s
from loadlens.models.habits.history import (
    DAYS_PER_READ,
    MAX_MAGNITUDE,
    SLOTS_PER_DAY,
    RecordArchive,
)
from loadlens.models.habits.range_baseline import KWH_PER_RECORD
from loadlens.models.readings import DAY_S, HOUR_S, QUARTER_S

RECORDS_PER_HOUR = HOUR_S // QUARTER_S
MAX_CACHED_DAYS = 370


class HourlyHistory:
    """Aggregates the stored records of the meters in `units` by hour.

    It caches blocks of 24 hours, which are numbered from the first local hour of 1970 in UTC.
    """

    def __init__(self, units: Mapping[str, str], zone: ZoneInfo) -> None:
        self.units, self._zone, self.phase_s = units, zone, get_hour_phase_s(zone)
        self.meters = [name for name in find_load_variables(units) if units[name] in KWH_PER_RECORD]
        self.temperature_variable = find_temperature_variable(units)
        # The rows of a block: the UTC offset, the temperature, then kWh and peak kW of each meter.
        self._blocks: dict[int, Floats] = {}
        self._rows = {meter: 2 + 2 * index for index, meter in enumerate(self.meters)}
        self._archive: RecordArchive | None = None

    def begin_update(self, changed_s: Ints, archive: RecordArchive) -> None:
        """Evict the hours of the records at `changed_s`, and read from `archive` from now on."""
        self._archive = archive
        for block in np.unique((changed_s - self.phase_s) // DAY_S).tolist():
            self._blocks.pop(block, None)

    def end_update(self, now_s: int) -> None:
        """Release the archive, and the blocks that are older than MAX_CACHED_DAYS at `now_s`."""
        self._archive, first_block = None, now_s // DAY_S - MAX_CACHED_DAYS
        self._blocks = {key: block for key, block in self._blocks.items() if key >= first_block}

    def floor_to_hour(self, time_s: int) -> int:
        """Return the start of the local hour that contains `time_s`."""
        return time_s - (time_s - self.phase_s) % HOUR_S

    def has_reading(self, meter: str, hour_s: int) -> bool:
        """Return whether `meter` has a value in the hour that starts at `hour_s`."""
        block, hour = divmod((hour_s - self.phase_s) // HOUR_S, HOURS_PER_DAY)
        if block not in self._blocks:
            self._load_blocks(block, 1)
        return not isnan(self._blocks[block].item(self._rows[meter] + 1, hour))

    def read_hours(self, meter: str, from_s: int, until_s: int) -> tuple[HourlyLoad, Floats]:
        """Return every hour of `meter` in [`from_s`, `until_s`), and its peak kW.

        An hour that lacks a record has NaN kWh. The temperature is in its variable's unit.
        """
        first_hour, end_hour = ((time_s - self.phase_s) // HOUR_S for time_s in (from_s, until_s))
        blocks = range(first_hour // HOURS_PER_DAY, end_hour // HOURS_PER_DAY + 1)
        if uncached := [block for block in blocks if block not in self._blocks]:
            for group in np.split(uncached, np.flatnonzero(np.diff(uncached) > 1) + 1):
                for batch in batched(group.tolist(), DAYS_PER_READ, strict=False):
                    self._load_blocks(batch[0], len(batch))
        row, skipped_count = self._rows[meter], first_hour % HOURS_PER_DAY
        hours = slice(skipped_count, skipped_count + end_hour - first_hour)
        (offset_s, temperature), (kwh, peak_kw) = (
            np.concatenate([self._blocks[block][first : first + 2] for block in blocks], 1)[
                :, hours
            ]
            for first in (0, row)
        )
        start_s = self.phase_s + HOUR_S * np.arange(first_hour, end_hour)
        known_temperature = temperature if self.temperature_variable else None
        return HourlyLoad(start_s, offset_s.astype(np.int64), kwh, known_temperature), peak_kw

    def _load_blocks(self, first_block: int, block_count: int) -> None:
        assert self._archive
        from_s = self.phase_s + first_block * DAY_S
        records = self._archive.read_range(from_s, from_s + block_count * DAY_S)
        assert records.start_s is not None
        values_by_slot = np.full((1 + len(self.meters), block_count * SLOTS_PER_DAY), np.nan)
        slots = (records.start_s - from_s) // QUARTER_S
        for row, name in enumerate((self.temperature_variable, *self.meters)):
            if name:
                values = np.clip(records.columns[name], -MAX_MAGNITUDE, MAX_MAGNITUDE)
                values_by_slot[row, slots] = values * KWH_PER_RECORD.get(self.units[name], 1.0)
        grid = values_by_slot.reshape(len(values_by_slot), -1, RECORDS_PER_HOUR)
        table = np.empty((2 * len(grid), block_count * HOURS_PER_DAY))
        table[0] = get_utc_offsets_s(from_s + HOUR_S * np.arange(table.shape[1]), self._zone)
        with np.errstate(invalid="ignore"):  # an hour without a temperature is 0 / 0
            table[1] = np.nansum(grid[0], axis=1) / np.sum(~np.isnan(grid[0]), axis=1)
        table[2::2] = grid[1:].sum(axis=2)
        table[3::2] = np.fmax.reduce(grid[1:], axis=2) * RECORDS_PER_HOUR
        self._blocks.update(enumerate(np.split(table, block_count, axis=1), first_block))
