"""Array type aliases and helpers shared by all packages."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Floats32 = NDArray[np.float32]
AnyFloats = NDArray[np.floating[Any]]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]


def find_equal_runs(values: NDArray[Any]) -> tuple[Ints, Ints]:
    """Return the start index and the length of each run of equal elements in non-empty `values`."""
    starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    return starts, np.diff(starts, append=len(values))
