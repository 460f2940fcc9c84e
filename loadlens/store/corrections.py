"""Users' corrections of a home's estimates, and the adaptation of its model."""

import json
from typing import NamedTuple

import numpy as np

from loadlens.models.corrections import Correction
from loadlens.models.readings import DAY_S
from loadlens.store.database import Db
from loadlens.store.recomputation import request_recomputation
from loadlens.store.sites import Site


class AdaptationRecord(NamedTuple):
    """A row of the table `adaptation`, without the adapters."""

    inputs: str
    initial_model: str
    model: str | None = None
    categories: tuple[str, ...] = ()
    error_ratio: float | None = None


def read_corrections(db: Db, site_key: int) -> list[Correction]:
    """Return all corrections of the site, oldest first."""
    rows = db.execute(
        "SELECT start_s, appliance, replaced, profile, id FROM correction"
        " WHERE site = ? ORDER BY id",
        (site_key,),
    )
    return [
        Correction(start_s, appliance, replaced, np.frombuffer(profile, "<f4"), correction_id)
        for start_s, appliance, replaced, profile, correction_id in rows
    ]


def add_correction(db: Db, site: Site, correction: Correction) -> None:
    """Store `correction`, and enqueue the weeks that it changes."""
    profile = correction.kw.astype("<f4").tobytes()
    db.execute(
        "INSERT INTO correction VALUES (NULL, ?, ?, ?, ?, ?)",
        (site.key, correction.start_s, correction.appliance, correction.replaced, profile),
    )
    _request_span(db, site, correction)


def delete_correction(db: Db, site: Site, correction_id: int) -> None:
    """Delete the site's correction `correction_id` if it exists, and enqueue its weeks."""
    for correction in read_corrections(db, site.key):
        if correction.id == correction_id:
            db.execute("DELETE FROM correction WHERE id = ?", (correction_id,))
            _request_span(db, site, correction)


def read_correction_versions(db: Db) -> dict[int, tuple[int, int]]:
    """Return by site key the count and the sum of its corrections' ids, which any edit changes."""
    rows = db.execute("SELECT site, count(*), sum(id) FROM correction GROUP BY site")
    return {site_key: (count, id_sum) for site_key, count, id_sum in rows}


def read_adaptation(db: Db, site_key: int) -> AdaptationRecord | None:
    """Return the site's last attempt at an adaptation, or None if there was none."""
    query = f"SELECT {', '.join(AdaptationRecord._fields)} FROM adaptation WHERE site = ?"
    if row := db.execute(query, (site_key,)).fetchone():
        return AdaptationRecord._make(row)._replace(categories=tuple(json.loads(row[3])))
    return None


def read_adapters(db: Db, site_key: int) -> bytes:
    """Return the encoded adapters of a site whose `AdaptationRecord` has a `model`."""
    query = "SELECT adapters FROM adaptation WHERE site = ?"
    return bytes(db.execute(query, (site_key,)).fetchone()[0])


def write_adaptation(
    db: Db, site_key: int, record: AdaptationRecord, adapters: bytes | None
) -> None:
    """Replace the site's adaptation."""
    values = (*record[:3], json.dumps(record.categories), record.error_ratio, adapters)
    db.execute(
        "INSERT OR REPLACE INTO adaptation VALUES (?, ?, ?, ?, ?, ?, ?)", (site_key, *values)
    )


def _request_span(db: Db, site: Site, correction: Correction) -> None:
    # A run belongs to the week in which it is known to have ended.
    request_recomputation(db, site, correction.start_s, correction.end_s + DAY_S)
