"""The journal of raw readings. A row of `page` holds one page, or a compressed run of pages."""

from collections.abc import Iterator
from contextlib import closing

import msgspec

from loadlens.metering.journal import decode_page
from loadlens.store.checksums import HEADER_SIZE, add_checksum, has_checksum, verify_checksum
from loadlens.store.database import Db, execute_deferrable
from loadlens.store.page_runs import ZSTD_MAGIC, StoredPage, compress_run, decompress_run
from loadlens.store.quarantine import quarantine_blob

PAGES_PER_RUN = 16
# A slower stream needs little space, so compressing it would only slow a fleet's ingestion.
MAX_COMPRESSED_PAGE_DURATION_S = 1200
# A row of this size leaves up to half of a 4 kB SQLite page unused, so such a run is extended.
WASTEFUL_ROW_SIZES = range(1300, 4100)


class PageArchive:
    """The store's implementation of metering's `PageStorage`, for one site."""

    __slots__ = ("_db", "_site_key", "_uncompressed_counts")

    def __init__(self, db: Db, site_key: int) -> None:
        self._db = db
        self._site_key = site_key
        # Pages written since each stream's last run. Created on demand, to keep a fleet small.
        self._uncompressed_counts: dict[str, int] | None = None

    def write_page(self, stream_key: str, start_s: float, end_s: float, page: bytes) -> None:
        """Store `page`, which covers the stream from `start_s` to `end_s`."""
        self._write_row(stream_key, start_s, end_s, page)
        if end_s - start_s > MAX_COMPRESSED_PAGE_DURATION_S:
            return
        counts = self._uncompressed_counts = self._uncompressed_counts or {}
        counts[stream_key] = (counts.get(stream_key, 0) + 1) % PAGES_PER_RUN
        if not counts[stream_key]:
            self._compress_pages(stream_key, start_s)

    def read_pages(self, stream_key: str, from_s: float) -> Iterator[tuple[float, bytes]]:
        """Yield (start_s, page) for each page that ends at or after `from_s`, oldest first.

        A damaged row is quarantined and skipped.
        """
        # Rows do not overlap, so the index scan can start at the row that contains from_s.
        rows = self._db.execute(
            "SELECT start_s, end_s, readings FROM page"
            " WHERE site = ?1 AND stream = ?2 AND end_s >= ?3"
            " AND start_s >= coalesce((SELECT max(start_s) FROM page"
            "  WHERE site = ?1 AND stream = ?2 AND start_s < ?3), ?3) ORDER BY start_s",
            (self._site_key, stream_key, from_s),
        )
        for row in rows:
            for start_s, end_s, page in self._decode_row(stream_key, *row):
                if end_s >= from_s:
                    yield start_s, page

    def delete_page(self, stream_key: str, start_s: float) -> None:
        """Delete the stream's page that starts at `start_s`, splitting the run that holds it."""
        row = self._db.execute(
            "SELECT start_s, end_s, readings FROM page"
            " WHERE site = ? AND stream = ? AND start_s <= ? ORDER BY start_s DESC LIMIT 1",
            (self._site_key, stream_key, start_s),
        ).fetchone()
        if row is None or row[1] < start_s:
            return
        pages = self._decode_row(stream_key, *row)
        self._delete_rows(stream_key, row[0], row[0])
        # Two rows, so that the pages which replace this one overlap neither.
        self._write_run(stream_key, [page for page in pages if page[0] < start_s])
        self._write_run(stream_key, [page for page in pages if page[0] > start_s])

    def _compress_pages(self, stream_key: str, last_s: float) -> None:
        """Replace the single pages between the preceding run and `last_s` with one run."""
        cursor = self._db.execute(
            "SELECT start_s, end_s, readings FROM page"
            " WHERE site = ? AND stream = ? AND start_s <= ? ORDER BY start_s DESC LIMIT ?",
            (self._site_key, stream_key, last_s, 2 * PAGES_PER_RUN),
        )
        rows = []
        with closing(cursor):
            for row in cursor:
                if not _is_run(row[2]) or len(row[2]) in WASTEFUL_ROW_SIZES:
                    rows.append(row)
                if _is_run(row[2]):
                    break
        pages = [page for row in reversed(rows) for page in self._decode_row(stream_key, *row)]
        self._delete_rows(stream_key, rows[-1][0], last_s)
        self._write_run(stream_key, pages)

    def _write_run(self, stream_key: str, pages: list[StoredPage]) -> None:
        if pages:
            self._write_row(stream_key, pages[0][0], pages[-1][1], compress_run(pages))

    def _write_row(self, stream_key: str, start_s: float, end_s: float, content: bytes) -> None:
        row = (self._site_key, stream_key, start_s, end_s, add_checksum(content))
        execute_deferrable(self._db, "write_page", [row])

    def _delete_rows(self, stream_key: str, first_s: float, last_s: float) -> None:
        row = (self._site_key, stream_key, first_s, last_s)
        execute_deferrable(self._db, "delete_pages", [row])

    def _decode_row(
        self, stream_key: str, start_s: float, end_s: float, blob: bytes
    ) -> list[StoredPage]:
        try:
            if not has_checksum(blob):
                decode_page(blob)
                return [(start_s, end_s, blob)]
            content = verify_checksum(blob)
            if _is_run(blob):
                return decompress_run(content)
            return [(start_s, end_s, content)]
        except (ValueError, TypeError, msgspec.DecodeError) as error:
            if quarantine_blob(self._db, self._site_key, "raw readings", blob, error):
                self._delete_rows(stream_key, start_s, start_s)
            return []


def _is_run(blob: bytes) -> bool:
    return has_checksum(blob) and blob.startswith(ZSTD_MAGIC, HEADER_SIZE)
