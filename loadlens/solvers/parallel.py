"""Thread pools for independent tasks that release the GIL."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

MIN_CELLS_PER_THREAD = 50_000  # rows × bases; below this, a thread costs more than it saves
SLICES_PER_THREAD = 8
MAX_STREAM_THREADS = 4  # additional threads would only wait for the GIL


def solve_row_slices(
    solve: Callable[[slice], None], row_count: int, basis_count: int, threads: int | None = None
) -> None:
    """Call `solve` on disjoint slices that cover `row_count` rows, on at most `threads` threads.

    `threads` defaults to the number of usable cores. Small problems run in the calling thread.
    """
    max_threads = row_count * basis_count // MIN_CELLS_PER_THREAD
    threads = min(threads or os.process_cpu_count() or 1, max_threads)
    if threads <= 1:
        solve(slice(0, row_count))
        return
    solve(slice(0, 0))  # load the kernel here: `compile_in_subprocess` applies to one thread only
    size = -(-row_count // (threads * SLICES_PER_THREAD))
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(solve, [slice(start, start + size) for start in range(0, row_count, size)]))


def map_buffered[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Yield `function(item)` in order from a thread pool, prefetching one item per thread."""
    thread_count = min(os.process_cpu_count() or 1, MAX_STREAM_THREADS)
    with ThreadPoolExecutor(thread_count) as pool:
        yield from pool.map(function, items, buffersize=thread_count)
