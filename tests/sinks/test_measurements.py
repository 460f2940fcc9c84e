import re
from pathlib import Path

from loadlens.sinks.measurements import MEASUREMENTS

DOCS_PATH = Path(__file__).parents[2] / "docs" / "measurements.md"


def test_docs_list_exactly_the_registered_measurements_with_their_tags_and_fields():
    rows = dict(re.findall(r"^\| `(\w+)` \|(.*)$", DOCS_PATH.read_text(), re.MULTILINE))
    assert rows.keys() == MEASUREMENTS.keys()
    for name, measurement in MEASUREMENTS.items():
        assert {*measurement.tags, *measurement.fields} <= set(re.findall(r"`(\w+)`", rows[name]))
