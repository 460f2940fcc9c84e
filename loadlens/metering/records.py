"""Conversion of a building's buckets to the values of its records."""

from typing import Any

import numpy as np

from loadlens.models.readings import HOUR_S, StreamKind

# With less coverage, a bucket's energy would be learned as a low reading that never occurred.
MIN_ENERGY_COVERAGE = 0.9


def compute_record_value(
    kind: StreamKind, value: Any, coverage: Any, bucket_s: int
) -> tuple[Any, Any]:
    """Return a bucket's record value (kWh, mean kW, a mean or a state) and whether it is valid.

    `value` and `coverage` are a bucket's fields, or arrays of them. `kind` is that of the
    channel's primary stream.
    """
    if kind in ("register", "interval"):
        return value, coverage >= MIN_ENERGY_COVERAGE
    if kind == "power" and np.all(coverage):
        mean_kw = np.round(value * HOUR_S / (bucket_s * coverage), 8)
        value = mean_kw if np.ndim(mean_kw) else float(mean_kw)
    return value, coverage > 0
