"""Response times of the web page on simulated sites. There is no reference implementation."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from zoneinfo import ZoneInfo

from benchmarks.support import measure_best_time_s, print_table
from loadlens.config.settings import Config
from loadlens.daemon.logs import configure_logging
from loadlens.simulator.buildings import simulate_building
from loadlens.simulator.homes import simulate_home
from loadlens.store import database
from tests.support.installation import FLEET_CONFIG, MONDAY_S
from tests.support.pages import OFFICE_CONFIG, make_hourly_buckets, populate_store, serve_pages

ZONE = ZoneInfo("Europe/Berlin")
FLEET_SIZES = (1_000, 10_000)
FLEET_WEEKS = 13


def main() -> None:
    configure_logging(logging.ERROR)
    with TemporaryDirectory() as directory:
        print_table(
            ["View over HTTP", "Sites", "ms", "CPU ms", "kB"], _measure_views(Path(directory))
        )


def _measure_views(directory: Path) -> Iterator[list[object]]:
    home = make_hourly_buckets(simulate_home(1, MONDAY_S, 365, ZONE).mains_kwh.tolist())
    office = simulate_building(1, MONDAY_S, 365, ZONE)
    config = populate_store(
        directory, {"home": home}, {"office": office}, FLEET_CONFIG + OFFICE_CONFIG
    )
    views = {
        "sites": ("sites", {}),
        "sites, last page": ("sites", {"page": 10**6}),
        "search": ("sites", {"q": "77"}),
        "needing attention": ("sites", {"troubled": 1}),
        "ranked by a category": ("sites", {"rank": "hvac"}),
        "ranked by total": ("sites", {"rank": "*"}),
        "a home with a year": ("site", {"id": "home"}),
        "a building with a year": ("site", {"id": "office"}),
    }
    with serve_pages(config) as server:
        for site_count in FLEET_SIZES:
            _copy_home(config, site_count)
            for title, (path, query) in views.items():
                fetch_page = partial(server.get, path, **query)
                page = fetch_page()
                assert page.status == 200
                started_s = time.process_time()
                fetch_page()
                cpu_ms = 1000 * (time.process_time() - started_s)
                yield [
                    title,
                    site_count,
                    1000 * measure_best_time_s(fetch_page),
                    cpu_ms,
                    len(page.source) / 1000,
                ]


def _copy_home(config: Config, site_count: int) -> None:
    """Grow the store to `site_count` sites, with only the rows that the site list reads."""
    with closing(database.open_store(config.state_dir)) as db, database.write_transaction(db):
        (last_key,) = db.execute("SELECT max(key) FROM site").fetchone()
        db.executemany(
            "INSERT INTO site SELECT ?1, 'meter-' || ?1, kind, source, timezone, pricing,"
            " closed_until_s, 0, closed_until_s, NULL, zeroblob(1000) FROM site WHERE key = 1",
            [(key,) for key in range(last_key + 1, site_count + 1)],
        )
        db.execute(
            "INSERT INTO appliance_total SELECT key, week_s, category, kwh * (key * 37 % 101) / 50,"
            " NULL, NULL FROM site CROSS JOIN appliance_total"
            " WHERE key > ? AND site = 1 AND week_s > closed_until_s - ? * 604800",
            (last_key, FLEET_WEEKS + 1),
        )
        db.execute(
            "INSERT INTO alert SELECT key, closed_until_s, 'silent', 'mains', '', key % 50 = 0,"
            " CAST('{}' AS BLOB) FROM site WHERE key > ?",
            (last_key,),
        )


if __name__ == "__main__":
    main()
