"""Every row of docs/guarantees.md names a test that exists."""

import re
from pathlib import Path

TEST_DIRECTORY = Path(__file__).parent
PAGE = (TEST_DIRECTORY.parent / "docs/guarantees.md").read_text()
TEST_REFERENCE = re.compile(r"`([\w/]+\.py)::(\w+)`")


def is_test_defined(relative_path, name):
    path = TEST_DIRECTORY / relative_path
    return path.is_file() and f"\ndef {name}(" in path.read_text()


def test_every_guarantee_names_a_test():
    rows = re.findall(r"^\| (?!Guarantee \||---).*", PAGE, re.MULTILINE)
    assert rows
    assert [row for row in rows if not TEST_REFERENCE.search(row)] == []


def test_every_named_test_exists():
    references = TEST_REFERENCE.findall(PAGE)
    assert [reference for reference in references if not is_test_defined(*reference)] == []
