import threading
from itertools import count, islice

from loadlens.solvers.parallel import (
    MAX_STREAM_THREADS,
    MIN_CELLS_PER_THREAD,
    map_buffered,
    solve_row_slices,
)


def test_map_buffered_returns_all_results_in_order():
    assert list(map_buffered(str, range(50))) == [str(number) for number in range(50)]


def test_map_buffered_prefetches_a_bounded_number_of_items():
    numbers = count()
    assert list(islice(map_buffered(float, numbers), 20)) == list(range(20))
    assert next(numbers) <= 20 + MAX_STREAM_THREADS


def test_row_slices_cover_each_row_once_and_start_in_the_calling_thread():
    calls = []

    def record_call(rows):
        calls.append((threading.current_thread(), range(101)[rows]))

    solve_row_slices(record_call, 101, MIN_CELLS_PER_THREAD, threads=2)
    assert sorted(row for _, rows in calls for row in rows) == list(range(101))
    assert calls[0][0] is threading.current_thread()
    assert calls[-1][0] is not threading.current_thread()
