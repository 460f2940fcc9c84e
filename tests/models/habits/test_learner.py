from datetime import time
from itertools import pairwise
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from loadlens.errors import InputError
from loadlens.models.buildings import Records
from loadlens.models.calendar import get_utc_offsets_s
from loadlens.models.habits.counts import CooccurrenceCounts, assign_blocks
from loadlens.models.habits.learner import HabitLearner
from loadlens.models.habits.levels import learn_levels
from loadlens.models.habits.ranking import rank_rules
from loadlens.simulator.building_faults import VariableRoles, inject_building_faults
from loadlens.simulator.buildings import simulate_building
from loadlens.solvers.mining import Thresholds
from tests.support.habits import (
    OFFICE_UNITS,
    LearnerHarness,
    add_load,
    edit_rows,
    get_time_s,
    get_units,
    make_office_rows,
    to_rows,
)

FIXED_LEVELS = {"levels": {"electricity": [12]}, "time_bands": ["08:00", "18:00"]}


def mine_batch_rules(harness):
    """Rank the rules from scratch, using only the stored records and the snapshot."""
    snapshot, settings = harness.snapshot, harness.settings
    from_s = (
        max(t for t, record in harness.records.items() if record)
        + 900
        - settings.window_days * 86400
    )
    start_s = np.array([t for t in sorted(harness.records) if t >= from_s and harness.records[t]])
    columns = {}
    for name, unit in sorted(harness.units.items()):
        if unit == "text" or name in snapshot.levels.edges:
            values = [harness.records[t].get(name) for t in start_s]
            columns[name] = np.array(values, object if unit == "text" else float)
    records = Records(
        columns, harness.units, start_s, get_utc_offsets_s(start_s, harness.zone), 900
    )
    levels = learn_levels(
        records, snapshot.levels.edges, snapshot.levels.time_bands, settings.calendar
    )
    counts = CooccurrenceCounts(len(levels.scales))
    counts.add_records(assign_blocks(records), levels.encode_records(records))
    return rank_rules(counts, levels, Thresholds(settings.alpha, settings.beta, settings.gamma))


def get_level_version(harness):
    (version,) = {point.level_version for point in harness.associations}
    return version


def get_night_association(harness):
    return next(
        point
        for point in harness.associations
        if "18:00-08:00" in point.condition and point.consequence.startswith("electricity is low")
    )


def test_first_rules_appear_after_the_learning_period_and_count_it():
    harness, rows = LearnerHarness(OFFICE_UNITS), make_office_rows(0, 14)
    assert harness.ingest_rows(rows[:-1]).associations == []
    assert harness.snapshot.learning_until_s == get_time_s(14)
    harness.ingest_rows(rows[-1:])
    assert harness.snapshot.levels.time_bands == (time(8), time(18))
    night = get_night_association(harness)
    assert (night.count, night.level_version) == (14 * 56, 1)


def test_configured_levels_skip_the_learning_period():
    harness = LearnerHarness(OFFICE_UNITS, **FIXED_LEVELS)
    harness.ingest_rows(make_office_rows(0, 10))
    assert get_night_association(harness).consequence == "electricity is low (under 12 kWh)"
    assert get_night_association(harness).count == 10 * 56


def test_records_expire_from_the_window():
    harness = LearnerHarness(OFFICE_UNITS, window_days=14)
    for day in range(0, 21, 3):
        harness.ingest_rows(make_office_rows(day, day + 3))
    assert get_night_association(harness).of == 14 * 56


def test_amendment_replaces_its_record():
    harness = LearnerHarness(OFFICE_UNITS)
    harness.ingest_rows(make_office_rows(0, 14))
    harness.ingest_rows(
        [(get_time_s(3, 2), {"electricity": 20.0, "mode": "night"}), (get_time_s(3, 3), {})]
    )
    night = get_night_association(harness)
    assert (night.count, night.of) == (14 * 56 - 2, 14 * 56 - 1)


@pytest.mark.parametrize("seed", range(3))
def test_any_history_of_changes_and_restarts_equals_a_batch_run(seed):
    rng, zone = np.random.default_rng(seed), "Europe/Berlin"
    records = simulate_building(seed, get_time_s(56), 56, ZoneInfo(zone))
    records, _ = inject_building_faults(records, VariableRoles("electricity"), seed, get_time_s(70))
    harness, rows = LearnerHarness(get_units(records), zone, window_days=16), to_rows(records)
    harness.ingest_rows(rows[:1400])
    ingested_count, open_alert_count = 1400, 0
    while ingested_count < len(rows):
        batch_size = int(rng.choice([1, 20, 150, 400]))
        batch = {
            t: r
            for t, r in rows[ingested_count : ingested_count + batch_size]
            if rng.random() > 0.05
        }
        for index in rng.integers(ingested_count, size=rng.integers(4)):
            record = rows[rng.integers(ingested_count)][1] | {"ventilation": f"step {index % 2}"}
            batch[rows[index][0]] = {n: v for n, v in record.items() if rng.random() > 0.3}
        ingested_count += batch_size
        harness.ingest_rows(sorted(batch.items()))
        if rng.random() < 0.15:
            harness.restart_learner()
        if rng.random() < 0.05:
            harness.accept_anomalies()
        open_alert_count += any(point.active for point in harness.alerts[-1:])
        assert harness.snapshot.rules == mine_batch_rules(harness) != []
    assert open_alert_count


def test_alerts_and_levels_are_independent_of_batches_and_restarts():
    rng, zone = np.random.default_rng(0), "America/New_York"
    records = simulate_building(3, get_time_s(266), 63, ZoneInfo(zone))  # includes the end of DST
    roles = VariableRoles("electricity", "heating", "cooling", ("ventilation",))
    records, _ = inject_building_faults(records, roles, 0, get_time_s(280))
    single_batch, batched = (LearnerHarness(get_units(records), zone) for _ in range(2))
    rows = to_rows(records)
    single_batch.ingest_rows(rows)
    boundaries = [0, *sorted(rng.choice(len(rows), 60, replace=False)), len(rows)]
    for start, end in pairwise(boundaries):
        batched.ingest_rows(rows[start:end])
        if rng.random() < 0.5:
            batched.restart_learner()
    assert len(single_batch.opening_points) >= 5 and get_level_version(single_batch) > 1
    assert batched.alerts == single_batch.alerts
    assert batched.stored_alerts == single_batch.stored_alerts
    assert batched.baselines == single_batch.baselines != {}
    assert batched.snapshot.levels == single_batch.snapshot.levels
    assert get_level_version(batched) == get_level_version(single_batch)
    assert batched.snapshot.rules == single_batch.snapshot.rules


def test_association_points_are_independent_of_batch_boundaries():
    single_batch, batched = LearnerHarness(OFFICE_UNITS), LearnerHarness(OFFICE_UNITS)
    rows = make_office_rows(0, 17)[:-24]  # the last batch does not change the night's counts
    single_batch.ingest_rows(rows)
    for start, end in pairwise([0, 16 * 96 + 33, len(rows)]):
        batched.ingest_rows(rows[start:end])
    expected = get_night_association(single_batch)._replace(time_s=0)
    assert get_night_association(batched)._replace(time_s=0) == expected


def test_appending_a_record_reads_only_the_expired_one():
    # The last record of an hour also reads its day.
    harness, rows = LearnerHarness(OFFICE_UNITS, window_days=14), make_office_rows(0, 60)[:-1]
    harness.ingest_rows(rows[:-1])
    read_rows, rows_read = harness.read_rows, []
    harness.read_rows = lambda *span_s: rows_read.extend(read_rows(*span_s)) or read_rows(*span_s)
    harness.ingest_rows(rows[-1:])
    assert rows_read == [rows[-1 - 14 * 96]]


def test_levels_are_relearned_when_values_leave_their_range():
    harness = LearnerHarness(OFFICE_UNITS | {"outdoor": "°C"})
    rows = make_office_rows(0, 43)
    rows = [(t, r | {"outdoor": i % 7 + max(i - 21 * 96, 0) / 96}) for i, (t, r) in enumerate(rows)]
    harness.ingest_rows(rows[: 22 * 96])
    before, version_before = harness.snapshot, get_level_version(harness)
    changes = harness.ingest_rows(rows[22 * 96 :])
    after = harness.snapshot
    assert version_before == 1 and max(before.levels.edges["outdoor"]) < 6
    assert get_level_version(harness) > 1 and max(after.levels.edges["outdoor"]) > 10
    assert {point.level_version for point in changes.associations if point.count} == {
        get_level_version(harness)
    }
    assert after.rules == mine_batch_rules(harness)


def test_levels_are_relearned_each_time_the_history_doubles():
    harness, versions = LearnerHarness(OFFICE_UNITS), []
    for first_day, end_day in pairwise([0, 27, 29, 55, 57]):
        harness.ingest_rows(make_office_rows(first_day, end_day))
        versions.append(get_level_version(harness))
    assert versions == [1, 2, 2, 3]


def test_backfilled_history_triggers_relearning():
    harness = LearnerHarness(OFFICE_UNITS)
    harness.ingest_rows(make_office_rows(70, 72))
    harness.ingest_rows(
        edit_rows(make_office_rows(0, 70), 0, get_time_s(14), electricity=lambda kwh: kwh / 10)
    )
    assert max(harness.snapshot.levels.edges["electricity"]) > 6
    assert harness.snapshot.rules == mine_batch_rules(harness)


def test_configured_edges_apply_after_a_restart():
    harness = LearnerHarness(OFFICE_UNITS)
    harness.ingest_rows(make_office_rows(0, 15))
    assert harness.restart_learner().associations == []
    harness.restart_learner(levels={"electricity": [7]})
    assert get_night_association(harness).consequence == "electricity is low (under 7 kWh)"
    night = get_night_association(harness)
    assert (night.count, night.level_version) == (15 * 56, 2)


def test_rules_of_a_removed_variable_end():
    harness = LearnerHarness(OFFICE_UNITS)
    before = harness.ingest_rows(make_office_rows(0, 15)).associations
    changes = harness.restart_learner(units={"electricity": "kWh"}).associations
    after = harness.associations
    assert after and not any("mode" in p.condition + p.consequence for p in after)
    ended = [(p.key, p.ratio, p.count) for p in changes if p not in after]
    assert ended == [(p.key, 0, 0) for p in before[len(after) :]] != []


def test_new_variable_gets_levels_within_a_week():
    harness = LearnerHarness(OFFICE_UNITS | {"lifts": "kWh"})
    harness.ingest_rows(make_office_rows(0, 16))
    assert "lifts" not in harness.snapshot.levels.edges
    harness.ingest_rows(
        [(t, r | {"lifts": r["electricity"] / 5}) for t, r in make_office_rows(16, 23)]
    )
    assert 1 < harness.snapshot.levels.edges["lifts"][0] < 4


def test_backfilled_variable_gets_levels_from_its_history():
    harness, rows = LearnerHarness(OFFICE_UNITS | {"air": "°C"}), make_office_rows(0, 24)
    harness.ingest_rows(rows)
    rows = [(t, record | {"air": i / 96}) for i, (t, record) in enumerate(rows)]
    for start in range(0, len(rows), 200):
        harness.ingest_rows(rows[start : start + 200])
    assert max(harness.snapshot.levels.edges["air"]) > 7
    assert harness.snapshot.rules == mine_batch_rules(harness)


def test_high_cardinality_text_variable_is_omitted():
    harness = LearnerHarness(OFFICE_UNITS, unwatched=["mode"])
    harness.ingest_rows(make_office_rows(0, 14))
    harness.ingest_rows(
        [(t, record | {"mode": f"line {t}"}) for t, record in make_office_rows(14, 15)]
    )
    assert "mode" not in [scale.name for scale in harness.snapshot.levels.scales]


@pytest.mark.parametrize(("days_before", "wrong_day"), [(0, -900), (0, 900), (20, 900)])
def test_withdrawn_record_with_a_wrong_timestamp_has_no_effect(days_before, wrong_day):
    rows = add_load(make_office_rows(0, 24), 22, from_h=0)
    reference, harness = LearnerHarness(OFFICE_UNITS), LearnerHarness(OFFICE_UNITS)
    reference.ingest_rows(rows)
    harness.ingest_rows(rows[: days_before * 96])
    harness.ingest_rows([(get_time_s(wrong_day), rows[0][1])])
    harness.ingest_rows([(get_time_s(wrong_day), {})])
    harness.ingest_rows(rows[days_before * 96 :])
    assert harness.alerts == reference.alerts != []
    assert harness.snapshot.learning_until_s == get_time_s(14)
    assert harness.snapshot.rules == reference.snapshot.rules


def test_renaming_all_variables_ends_all_rules():
    harness = LearnerHarness(OFFICE_UNITS)
    initial = harness.ingest_rows(make_office_rows(0, 15)).associations
    ended = harness.restart_learner(units={"power": "kW"}).associations
    assert [(point.key, point.count) for point in ended] == [(point.key, 0) for point in initial]


def test_newer_state_format_is_rejected():
    harness = LearnerHarness(OFFICE_UNITS)
    with pytest.raises(InputError, match="format 9"):
        HabitLearner(harness.settings, harness.zone, OFFICE_UNITS, b"\x09")
