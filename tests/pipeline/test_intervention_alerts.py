"""An intervention accepts the alert of the lower load that it causes."""

from datetime import date, timedelta

import numpy as np
import pytest
from click.testing import CliRunner

from loadlens.cli.main import main
from loadlens.pipeline.history_importer import HistoryImporter
from loadlens.store import alerts, sites
from tests.support.installation import MONDAY_S, OfflinePipeline, write_config

BUILDING = '[[building]]\nid = "lab"\nvariables.load = {topic = "p", kind = "power", unit = "kW"}'
CHANGE_DAY, DAY_COUNT = 29, 35


@pytest.mark.parametrize(
    ("factor", "marked_day", "is_marked_first", "outcome"),
    [
        (0.7, CHANGE_DAY, False, "accepted"),
        (0.7, CHANGE_DAY, True, "accepted"),
        (0.7, CHANGE_DAY - 15, False, None),
        (1.5, CHANGE_DAY, False, None),
    ],
)
def test_an_intervention_accepts_only_its_own_drop(
    tmp_path, factor, marked_day, is_marked_first, outcome
):
    config_path = write_config(tmp_path, BUILDING)
    pipeline = OfflinePipeline(config_path)
    days, slots = np.divmod(np.arange(DAY_COUNT * 96), 96)
    kw = np.where((days % 7 < 5) & (slots >= 24) & (slots < 80), 20.0, 8.0)
    kw = (kw + np.random.default_rng(0).normal(0, 0.3, len(kw))) * factor ** (days >= CHANGE_DAY)

    def import_days(is_selected):
        rows = np.flatnonzero(is_selected).tolist()
        values = {MONDAY_S + 900 * row: {"load": kw.item(row)} for row in rows}
        HistoryImporter(pipeline.db, pipeline.config).add_records("lab", values, {})
        pipeline.run_pending_jobs()

    import_days((days < CHANGE_DAY) | (not is_marked_first))
    day = date(2024, 1, 1) + timedelta(marked_day)
    arguments = ["intervention", "add", "--config", str(config_path), "lab", str(day)]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    import_days(days >= CHANGE_DAY)

    episodes = alerts.read_episodes(pipeline.db, sites.get_site_by_id(pipeline.db, "lab").key)
    assert [episode.outcome for episode in episodes] == [outcome]
