"""CSV export of a stored measurement."""

import csv
import pickle
import tempfile
from collections.abc import Sequence
from functools import lru_cache
from itertools import batched
from typing import TextIO

from loadlens.errors import InputError
from loadlens.files.spreadsheets import escape_formula
from loadlens.models.calendar import format_iso_utc
from loadlens.sinks.measurements import MEASUREMENTS
from loadlens.store import sites
from loadlens.store.database import Db

ROWS_PER_BATCH = 1_000
MAX_BUFFERED_BYTES = 16 * 2**20


def export_csv(
    db: Db, name: str, output: TextIO, site_ids: Sequence[str], from_s: int, until_s: int
) -> None:
    """Write the points of measurement `name` in [from_s, until_s) to `output` as CSV.

    The columns are `time`, `site`, the other tags and the fields. Empty `site_ids` selects all
    sites. Raises InputError for an unknown measurement or site.
    """
    if name not in MEASUREMENTS:
        raise InputError(f"unknown measurement {name!r}. Choose from {', '.join(MEASUREMENTS)}")
    measurement = MEASUREMENTS[name]
    selected_sites = [sites.get_site_by_id(db, site_id) for site_id in site_ids]
    field_names = dict.fromkeys(measurement.fields)
    format_time = lru_cache(maxsize=1024)(format_iso_utc)
    # The header depends on the optional fields of all rows, so the rows are spooled first.
    with tempfile.SpooledTemporaryFile(MAX_BUFFERED_BYTES) as spool:
        batch_count = 0
        for site in selected_sites or sites.list_sites(db):
            rows = measurement.read_rows(db, site, from_s, until_s)
            for batch in batched(rows, ROWS_PER_BATCH, strict=False):
                field_names |= {field: None for _, _, fields in batch for field in fields}
                csv_rows = [
                    [
                        format_time(time_s),
                        *map(_format_cell, (site.id, *tag_values, *map(fields.get, field_names))),
                    ]
                    for time_s, tag_values, fields in batch
                ]
                pickle.dump(csv_rows, spool)
                batch_count += 1
        header = ["time", "site", *measurement.tags, *field_names]
        writer = csv.writer(output, lineterminator="\n")
        writer.writerow(map(_format_cell, header))
        spool.seek(0)
        for _ in range(batch_count):
            csv_rows = pickle.load(spool)
            padding = [None] * (len(header) - len(csv_rows[0]))
            writer.writerows(row + padding for row in csv_rows)


def _format_cell(value: float | bool | str | None) -> float | str | None:
    if isinstance(value, str):
        return escape_formula(value)
    return str(value).lower() if isinstance(value, bool) else value
