"""Row and column representations of a building's records."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from loadlens.arrays import Bools, Floats, Ints

Record = dict[str, float | str]  # a missing variable has no key
Column = Floats | NDArray[np.object_]  # missing numbers are NaN, missing text is None

TEXT = "text"


@dataclass(frozen=True)
class Records:
    """A building's records as columns of equal length, in time order if they have timestamps."""

    columns: dict[str, Column]
    units: dict[str, str] = field(default_factory=dict)
    start_s: Ints | None = None  # Unix time
    offset_s: Ints | None = None  # local clock time is start_s + offset_s
    period_s: int | None = None
    estimated: dict[str, Bools] = field(default_factory=dict)  # masks of unmeasured values

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def select_rows(self, rows: slice | Ints | Bools) -> Self:
        """Return the records at `rows`: a slice, an index array or a mask."""
        return replace(
            self,
            columns={name: column[rows] for name, column in self.columns.items()},
            start_s=None if self.start_s is None else self.start_s[rows],
            offset_s=None if self.offset_s is None else self.offset_s[rows],
            estimated={name: mask[rows] for name, mask in self.estimated.items()},
        )
