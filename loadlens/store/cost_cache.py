"""A cache of cost totals, keyed by a digest of the stored rows from which they are computed.

Pricing a year by the minute takes about a second, whereas hashing its rows takes milliseconds.
"""

from collections.abc import Callable
from hashlib import blake2b
from threading import Lock
from typing import Any

from loadlens.models.readings import HOUR_S, WEEK_S
from loadlens.store.database import Db
from loadlens.store.prices import read_site_prices
from loadlens.store.sites import Site

MAX_ENTRIES = 512
_INPUT_QUERIES = [
    f"SELECT {columns} FROM {table} WHERE site = ? AND {time} >= ? AND {time} < ?"
    for table, time, columns in (
        ("channel_week", "week_s", "week_s || channel, hours"),
        ("channel_minutes", "block_s", "block_s || channel, minutes"),
        ("appliance_week", "week_s", "week_s || categories || live, kwh"),
        ("run", "week_s", "count(*) || ' ' || total(start_s) || ' ' || total(kwh), x''"),
    )
]
_PRICE_QUERY = (
    "SELECT count(*), total(value * scale * (start_s % 9973 + 1)), total(end_s) FROM price"
    " WHERE series = ?1 AND start_s < ?3 AND start_s >="
    " coalesce((SELECT max(start_s) FROM price WHERE series = ?1 AND start_s <= ?2), ?2)"
)

_results: dict[bytes, Any] = {}  # the most recently used entry is the last
_lock = Lock()


def compute_cached[T](
    db: Db, site: Site, name: str, span_s: tuple[int, int], compute: Callable[[], T]
) -> T:
    """Return the result of `compute`, or its earlier result if the inputs are unchanged.

    `name` identifies the computation, which may depend on the tariffs of `site`, and on its stored
    readings, estimates, runs and prices in the Unix times `span_s` and in the week before.
    """
    bounds_s = span_s[0] - WEEK_S - HOUR_S, span_s[1]
    digest = blake2b(repr((name, span_s, site.timezone, site.pricing)).encode(), digest_size=16)
    for query in _INPUT_QUERIES:
        for label, content in db.execute(query, (site.key, *bounds_s)):
            digest.update(label.encode() + content)
    for feed in read_site_prices(db, site).pricing.feeds:
        totals = db.execute(_PRICE_QUERY, (feed.series_key, *bounds_s)).fetchone()
        digest.update(repr(totals).encode())
    key = digest.digest()
    with _lock:
        is_cached = key in _results
        result: T = _results.pop(key, None)
    if not is_cached:
        result = compute()
    with _lock:
        _results[key] = result
        if len(_results) > MAX_ENTRIES:
            del _results[next(iter(_results))]
    return result
