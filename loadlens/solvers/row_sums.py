"""Weighted sums of matrix rows: the inner loop of the sparse coders.

Unlike BLAS, these functions add in an order that does not depend on the batch size. Here and in the
other kernels, unsigned indices remove numba's wraparound check for negative ones.
"""

import numpy as np

from loadlens.arrays import Floats
from loadlens.solvers.jit import subroutine

type Index = int | np.int64  # pass np.int64(0): numba would specialise again for a literal 0

LANES = 8  # float64 values in the widest SIMD register


def allocate_aligned_rows(row_count: int, column_count: int) -> Floats:
    """Return an uninitialised matrix whose rows are cache-aligned and padded to `LANES` values."""
    width = -(-column_count // LANES) * LANES
    buffer = np.empty(row_count * width + LANES)
    start = -buffer.ctypes.data // buffer.itemsize % LANES
    return buffer[start : start + row_count * width].reshape(row_count, width)


@subroutine
def subtract_rows(
    target: Floats, rows: Floats, weights: Floats, start: Index, end: int, width: int
) -> None:
    """Compute `target[:width] -= weights[start:end] @ rows[start:end, :width]`."""
    for block in range((end - start) // 4):
        i = np.uint32(start + 4 * block)
        w0, w1, w2, w3 = weights[i], weights[i + 1], weights[i + 2], weights[i + 3]
        for c in range(width):
            r0, r1, r2, r3 = rows[i, c], rows[i + 1, c], rows[i + 2, c], rows[i + 3, c]
            target[c] -= (w0 * r0 + w1 * r1) + (w2 * r2 + w3 * r3)
    for row in range(np.uint64(end - (end - start) % 4), np.uint64(end)):
        w0 = weights[row]
        for c in range(width):
            target[c] -= w0 * rows[row, c]


@subroutine
def subtract_rows_fourfold(
    targets: Floats, rows: Floats, weights: Floats, end: Index, width: int
) -> None:
    """Apply `subtract_rows` to four `targets` in one pass. `end` must be a multiple of four."""
    for i in range(0, end, 4):
        a0, a1, a2, a3 = weights[0, i], weights[0, i + 1], weights[0, i + 2], weights[0, i + 3]
        b0, b1, b2, b3 = weights[1, i], weights[1, i + 1], weights[1, i + 2], weights[1, i + 3]
        c0, c1, c2, c3 = weights[2, i], weights[2, i + 1], weights[2, i + 2], weights[2, i + 3]
        d0, d1, d2, d3 = weights[3, i], weights[3, i + 1], weights[3, i + 2], weights[3, i + 3]
        for c in range(width):
            r0, r1, r2, r3 = rows[i, c], rows[i + 1, c], rows[i + 2, c], rows[i + 3, c]
            targets[0, c] -= (a0 * r0 + a1 * r1) + (a2 * r2 + a3 * r3)
            targets[1, c] -= (b0 * r0 + b1 * r1) + (b2 * r2 + b3 * r3)
            targets[2, c] -= (c0 * r0 + c1 * r1) + (c2 * r2 + c3 * r3)
            targets[3, c] -= (d0 * r0 + d1 * r1) + (d2 * r2 + d3 * r3)
