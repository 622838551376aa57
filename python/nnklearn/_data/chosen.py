"""Some rows of a table, gathered only as they are asked for."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from nnklearn._util.types import Array, Ints

if TYPE_CHECKING:
    from nnklearn._data.rows import Table


class ChosenRows:
    """Row i is `source[positions(i)]`. `[:]` gives them all, in a table of the source's kind."""

    def __init__(self, source: "Table", count: int, positions: Callable[[Ints], Ints]) -> None:
        self.source, self._positions = source, positions
        self.shape: tuple[int, ...] = (count, source.shape[1])
        self.dtype = source.dtype

    def __getitem__(self, rows: slice | Ints) -> "Table":
        places = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        return self.source[self._positions(places)]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)
