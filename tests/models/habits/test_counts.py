import numpy as np
import pytest

from loadlens.models.habits.counts import CooccurrenceCounts


def build_counts(blocks, codes):
    counts = CooccurrenceCounts(codes.shape[1])
    counts.add_records(blocks, codes)
    return counts


def test_incremental_updates_equal_one_batch():
    rng = np.random.default_rng(0)
    blocks, codes = np.arange(300) // 40, rng.integers(-1, 2, (300, 3))
    counts, is_counted = CooccurrenceCounts(3), np.zeros(300, dtype=bool)
    for _ in range(30):
        is_toggled = rng.random(300) < 0.2
        counts.add_records(blocks[is_toggled & ~is_counted], codes[is_toggled & ~is_counted])
        counts.remove_records(blocks[is_toggled & is_counted], codes[is_toggled & is_counted])
        is_counted ^= is_toggled
    batch = build_counts(blocks[is_counted], codes[is_counted])
    assert all(map(np.array_equal, counts.to_table(), batch.to_table(), strict=True))
    assert counts.to_table().weights.sum() == is_counted.sum()


def test_table_has_one_row_per_block_and_combination():
    table = build_counts(
        np.array([7, 7, 7, 8]), np.array([[1, 0], [0, 2], [1, 0], [1, 0]])
    ).to_table()
    assert [array.tolist() for array in table] == [[7, 7, 8], [[0, 2], [1, 0], [1, 0]], [1, 2, 1]]


def test_removing_an_uncounted_record_raises_and_changes_nothing():
    counts = build_counts(np.array([1]), np.array([[0]]))
    with pytest.raises(KeyError):
        counts.remove_records(np.array([1, 2]), np.array([[0], [0]]))
    assert counts.to_table().weights.sum() == 1
