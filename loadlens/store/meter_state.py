"""Loading a site's meters from their stored state."""

from loadlens.config.routes import SiteSource
from loadlens.errors import InputError
from loadlens.metering.site import SiteMeters
from loadlens.store import sites
from loadlens.store.checksums import has_checksum, verify_checksum
from loadlens.store.database import Db
from loadlens.store.pages import PageArchive
from loadlens.store.quarantine import quarantine_blob


def load_site_meters(db: Db, site_key: int, source: SiteSource) -> SiteMeters:
    """Return the meters of the site `site_key`, configured by `source`, in their stored state.

    The key 0 is a site that is not stored yet. If the state is damaged, the meters start without
    one. Unless `db` is read-only, it is then quarantined, and the site's journal is deleted.
    """
    arguments = (source.plan.streams, source.timing, PageArchive(db, site_key))
    blob = sites.read_meter_state(db, site_key) if site_key else None
    if blob is None:
        return SiteMeters(*arguments)
    try:
        return SiteMeters(*arguments, verify_checksum(blob) if has_checksum(blob) else blob)
    except Exception as error:
        if isinstance(error, InputError) and has_checksum(blob):  # intact, from a newer release
            raise
        if quarantine_blob(db, site_key, "the meter state", blob, error):
            db.execute("UPDATE site SET meters = NULL WHERE key = ?", (site_key,))
            db.execute("DELETE FROM page WHERE site = ?", (site_key,))
        return SiteMeters(*arguments)
