"""The interventions that users have marked on buildings."""

from datetime import date

from loadlens.errors import InputError
from loadlens.models.interventions import Intervention
from loadlens.store.database import Db
from loadlens.store.sites import Site


def read_interventions(db: Db, site_key: int) -> list[Intervention]:
    """Return the interventions of a building, oldest first."""
    rows = db.execute("SELECT day, name FROM intervention WHERE site = ? ORDER BY day", (site_key,))
    return [Intervention(date.fromisoformat(day), name) for day, name in rows]


def write_intervention(db: Db, site: Site, intervention: Intervention) -> None:
    """Store `intervention`, replacing any on its day. Raises InputError if `site` is a home."""
    if site.kind != "building":
        raise InputError(f"{site.id!r} is a home, and only buildings have interventions")
    row = site.key, intervention.day.isoformat(), intervention.name
    db.execute("INSERT OR REPLACE INTO intervention VALUES (?, ?, ?)", row)


def delete_intervention(db: Db, site_key: int, day: date) -> bool:
    """Delete the intervention on `day`, and return whether there was one."""
    query = "DELETE FROM intervention WHERE site = ? AND day = ?"
    return db.execute(query, (site_key, day.isoformat())).rowcount > 0
