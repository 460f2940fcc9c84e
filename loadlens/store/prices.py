"""The stored values of price feeds, which all sites share."""

from functools import lru_cache, partial

import numpy as np

from loadlens.models.prices import PriceSeries, SitePrices
from loadlens.models.tariffs import PriceFeed, Pricing
from loadlens.store.database import Db
from loadlens.store.sites import Site, get_site_by_key

_SELECT_OVERLAPPING = (
    "SELECT start_s, end_s, value, scale FROM price WHERE series = ?1 AND end_s > ?2"
    " AND start_s < ?3 AND start_s >="
    " coalesce((SELECT max(start_s) FROM price WHERE series = ?1 AND start_s <= ?2), ?2)"
    " ORDER BY start_s"
)


def read_site_prices(db: Db, site: Site) -> SitePrices:
    """Return the prices of `site`. The result reads its price feeds from `db` on demand."""
    return SitePrices(_parse_pricing(site.pricing), site.zone, partial(read_series, db))


def read_series(db: Db, feed: PriceFeed, from_s: int, until_s: int) -> PriceSeries:
    """Return the stored intervals of `feed` that overlap the Unix times [from_s, until_s)."""
    rows = db.execute(_SELECT_OVERLAPPING, (feed.series_key, from_s, until_s)).fetchall()
    start_s, end_s, values, scales = np.array(rows, np.float64).reshape(-1, 4).T
    return PriceSeries(start_s.astype(np.int64), end_s.astype(np.int64), values, scales)


def write_series(db: Db, feed: PriceFeed, series: PriceSeries) -> tuple[int, int] | None:
    """Store `series` for `feed`, and return the changed (from_s, until_s), if any.

    Its intervals replace the parts of stored intervals that they overlap.
    """
    if not len(series.start_s):
        return None
    key = feed.series_key
    span_s = int(series.start_s[0]), int(series.end_s[-1])
    stored_rows = set(db.execute(_SELECT_OVERLAPPING, (key, *span_s)))
    rows = zip(*(column.tolist() for column in series), strict=True)
    changed_rows = [row for row in rows if row not in stored_rows]
    for row in changed_rows:
        start_s, end_s = row[:2]
        new_rows = [row]
        for old in db.execute(_SELECT_OVERLAPPING, (key, start_s, end_s)).fetchall():
            db.execute("DELETE FROM price WHERE series = ? AND start_s = ?", (key, old[0]))
            new_rows += [(old[0], start_s, *old[2:]), (end_s, *old[1:])]
        db.executemany(
            "INSERT INTO price VALUES (?, ?, ?, ?, ?)",
            [(key, *new_row) for new_row in new_rows if new_row[0] < new_row[1]],
        )
    return (changed_rows[0][0], changed_rows[-1][1]) if changed_rows else None


def find_homes_with_feed(db: Db, feed: PriceFeed, from_s: int) -> list[Site]:
    """Return the homes whose tariffs use `feed` and that have closed hours after `from_s`."""
    rows = db.execute(
        "SELECT key, pricing FROM site WHERE kind = 'home' AND closed_until_s > ?", (from_s,)
    ).fetchall()
    return [
        get_site_by_key(db, site_key)
        for site_key, pricing_json in rows
        if any(
            other and other.series_key == feed.series_key
            for tariff in _parse_pricing(pricing_json).tariffs
            for other in (tariff.dynamic, tariff.export_dynamic)
        )
    ]


@lru_cache(maxsize=64)
def _parse_pricing(pricing_json: str) -> Pricing:
    return Pricing.model_validate_json(pricing_json)
