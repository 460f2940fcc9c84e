import io

from loadlens.sinks import export
from loadlens.sinks.measurements import MEASUREMENTS, Measurement
from tests.support.installation import OfflinePipeline, make_constant_load_messages, write_config


def test_rows_are_read_once_and_padded_for_fields_that_appear_later(tmp_path, monkeypatch):
    pipeline = OfflinePipeline(write_config(tmp_path))
    pipeline.ingest_messages(make_constant_load_messages("a", 1))
    # An iterator is empty when it is read a second time.
    rows = iter([(0, (), {"kwh": 1.5}), (1, (), {"on": True}), (2, (), {"note": "=1\n2"})])
    monkeypatch.setitem(MEASUREMENTS, "test", Measurement(lambda *_: rows, fields=("kwh",)))
    monkeypatch.setattr(export, "ROWS_PER_BATCH", 1)
    monkeypatch.setattr(export, "MAX_BUFFERED_BYTES", 1)
    output = io.StringIO()

    export.export_csv(pipeline.db, "test", output, [], 0, 3)

    assert output.getvalue() == (
        "time,site,kwh,on,note\n"
        "1970-01-01T00:00:00+00:00,a,1.5,,\n"
        "1970-01-01T00:00:01+00:00,a,,true,\n"
        '1970-01-01T00:00:02+00:00,a,,,"\'=1\n2"\n'
    )
