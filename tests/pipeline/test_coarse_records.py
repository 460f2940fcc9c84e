"""An import of hourly or half-hourly means into a building that has quarter hours."""

import pytest

from loadlens.pipeline.history_importer import HistoryImporter
from loadlens.store import records, sites
from tests.support.installation import MONDAY_S, OfflinePipeline, write_config

BUILDING = '[[building]]\nid = "lab"\nvariables.pump = {topic = "p", kind = "power", unit = "kW"}'


@pytest.mark.parametrize(
    ("imported_kw", "expected_kw"),
    [
        ([5] * 4 + [6] * 4, [1, 1, 9, 3] + [6] * 4),
        ([5, 5, 6, 6, 7, 7, 8, 8], [5, 5, 9, 3, 7, 7, 8, 8]),
        ([5, 5, 5, 5, 6, 7, 8, 9], [5, 5, 5, 5, 6, 7, 8, 9]),  # a correction by the quarter hour
    ],
)
def test_means_do_not_replace_finer_records(tmp_path, imported_kw, expected_kw):
    pipeline = OfflinePipeline(write_config(tmp_path, BUILDING))
    importer = HistoryImporter(pipeline.db, pipeline.config)
    for series_kw in ([1, 1, 9, 3], imported_kw):
        values = {MONDAY_S + 900 * index: {"pump": kw} for index, kw in enumerate(series_kw)}
        importer.add_records("lab", values, {})

    site = sites.get_site_by_id(pipeline.db, "lab")
    rows = records.read_records(pipeline.db, site.key, MONDAY_S, MONDAY_S + 7200)
    assert [record["pump"] for _, record in rows] == expected_kw
