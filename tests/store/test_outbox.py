from contextlib import closing

import pytest

from loadlens.store import database, outbox


@pytest.fixture
def db(tmp_path):
    """A store with the sinks `fast` and `slow`, and the entries 1 to 3."""
    with closing(database.open_store(tmp_path)) as db:
        for sink_name in ("fast", "slow"):
            outbox.add_sink(db, sink_name, "destination")
        for from_s in range(3):
            outbox.add_entry(db, 1, "alert", from_s, from_s + 1)
        yield db


def list_pending_ids(db, sink_name):
    return [entry.id for entry in outbox.read_pending_entries(db, sink_name, 10)]


def count_stored_entries(db):
    return db.execute("SELECT count(*) FROM outbox").fetchone()[0]


def test_entry_is_deleted_once_every_cursor_has_passed_it(db):
    outbox.confirm_entries(db, "fast", 3)
    assert (list_pending_ids(db, "fast"), list_pending_ids(db, "slow")) == ([], [1, 2, 3])
    assert count_stored_entries(db) == 3

    outbox.confirm_entries(db, "slow", 2)
    assert list_pending_ids(db, "slow") == [3]
    assert count_stored_entries(db) == 1


def test_backlog_is_that_of_one_sink_or_of_the_slowest(db):
    outbox.confirm_entries(db, "fast", 2)
    assert [outbox.get_backlog(db, name)[0] for name in ("fast", "slow", None)] == [1, 3, 3]


def test_entry_added_to_a_drained_outbox_is_pending_for_every_sink(db):
    for sink_name in ("fast", "slow"):
        outbox.confirm_entries(db, sink_name, 3)
    outbox.add_sink(db, "new", "destination")
    outbox.add_entry(db, 1, "alert", 0, 1)
    assert [list_pending_ids(db, name) for name in ("fast", "slow", "new")] == [[4]] * 3


def test_only_the_newest_refused_lines_are_kept(db, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_REFUSED_LINES", 2)
    outbox.confirm_entries(db, "fast", 1, [(line, "too old") for line in "abc"])
    assert outbox.read_refused_lines(db, 5) == (2, [("c", "too old"), ("b", "too old")])
