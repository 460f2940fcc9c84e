import random
from contextlib import closing

from hypothesis import given
from hypothesis import strategies as st

from loadlens.metering.journal import CLEANERS, Page, encode_state
from loadlens.store import database
from loadlens.store.page_runs import compress_run, decompress_run
from loadlens.store.pages import PAGES_PER_RUN, PageArchive


def serialize_page(readings):
    return encode_state(Page(CLEANERS["register"](), 0.0, readings))


@given(st.data(), st.sampled_from([st.floats(), st.floats() | st.text() | st.none()]))
def test_run_compression_preserves_every_bit(data, values):
    readings = st.lists(st.tuples(st.floats(), values, st.text() | st.none()), min_size=1)
    pages = [(1.0, 2.0, serialize_page(page)) for page in data.draw(st.lists(readings))]
    assert decompress_run(compress_run(pages)) == pages


def test_compressed_runs_read_like_single_pages_under_random_revisions(tmp_path):
    generator, expected = random.Random(1), {}
    with closing(database.open_store(tmp_path)) as db, database.write_transaction(db):
        archive = PageArchive(db, 1)

        def write_page(start_s):
            expected[start_s] = serialize_page([(start_s, generator.random(), None)])
            archive.write_page("mains", start_s, start_s + 31, expected[start_s])

        for index in range(20 * PAGES_PER_RUN):
            write_page(32 * index)
            if generator.random() < 0.02:
                revised_s = sorted(expected)[generator.randrange(index + 1) :][:50]
                for start_s in revised_s:
                    archive.delete_page("mains", start_s)
                for start_s in revised_s:
                    write_page(start_s)
            from_s = generator.uniform(0, 32 * index)
            assert list(archive.read_pages("mains", from_s)) == [
                page for page in sorted(expected.items()) if page[0] + 31 >= from_s
            ]
        assert db.execute("SELECT count(*) FROM page").fetchone()[0] < len(expected) / 3
