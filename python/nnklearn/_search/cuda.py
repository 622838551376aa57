"""The CUDA back end. The device has its own copy of the rows."""

from collections.abc import Sequence
from copy import copy as shallow_copy
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnklearn._data.remote import DeviceLayout, DeviceRows, cuda_module
from nnklearn._data.rows import (
    Table,
    check_size,
    dense_rows,
    gathered,
    is_sparse,
    naming_bad_rows,
)
from nnklearn._search.backend import Backend, Batch, Rule, Stamps, Weighed
from nnklearn._search.metrics import Metric
from nnklearn._search.selection import Nearest
from nnklearn._search.storage import stored_type
from nnklearn._util.types import Ints, Mask


def describe_gpu() -> str:
    try:
        return str(cuda_module().device_name())
    except RuntimeError as error:
        return "not built" if isinstance(error.__cause__, ModuleNotFoundError) else str(error)


class _Allowed:
    """The rows that a search may find. They are listed only once a search needs them."""

    def __init__(
        self,
        count: int,
        stamps: Stamps | None = None,
        removals: int = 0,
        mask: Mask | None = None,
    ) -> None:
        self.count, self.stamps, self.removals, self.mask = count, stamps, removals, mask

    @cached_property
    def numbers(self) -> NDArray[np.uint32] | None:
        """None for all."""
        if self.stamps is None and self.mask is None:
            return None
        allowed = np.ones(self.count, bool) if self.mask is None else self.mask.copy()
        if self.stamps is not None:
            stamps = self.stamps[: self.count]
            allowed[: len(stamps)] &= (stamps == 0) | (stamps > self.removals)
        return np.flatnonzero(allowed).astype(np.uint32)


def _distance_name(metric: Metric) -> str:
    name = "euclidean" if metric.name == "minkowski" and metric.p == 2 else metric.name
    if name not in cuda_module().Distance.__members__:
        raise ValueError(
            f"device='cuda' has no metric {name!r}, only Euclidean and cosine distance and the "
            "inner product."
        )
    return name


def _stored_rows(index: Any, dtype: np.dtype[np.generic]) -> DeviceRows:
    """They come back to the host in the type that the CPU would have kept them in."""
    return DeviceRows(index, DeviceLayout(*index.rows()), stored_type(dtype))


class CudaBackend(Backend):
    metric: Metric
    label, device = "device='cuda'", "cuda"

    def __init__(self, table: Table, metric: Metric, name: str = "X", copy: bool = False) -> None:
        self.metric, self._cuda = metric, cuda_module()
        distance = self._cuda.Distance.__members__[_distance_name(metric)]
        if is_sparse(table):
            raise ValueError("device='cuda' needs dense rows.")
        if table.shape[1] > self._cuda.MOST_COLUMNS:
            raise ValueError(f"device='cuda' takes at most {self._cuda.MOST_COLUMNS:,} columns.")
        rows = self.prepare(table)
        with naming_bad_rows(rows, name):
            self._index = self._cuda.Index(rows, distance)
        self._on_device = _stored_rows(self._index, table.dtype)
        borrows = isinstance(rows, np.ndarray) and rows.dtype == self._on_device.dtype and not copy
        self.rows = rows if borrows else self._on_device
        self._allowed = _Allowed(rows.shape[0])

    def _with(self, **changes: object) -> "CudaBackend":
        other = shallow_copy(self)
        vars(other).update(changes)
        return other

    def prepare(self, table: Table) -> Table:
        table = gathered(table)
        return table if isinstance(table, DeviceRows) else dense_rows(table)

    def search(self, batch: Batch, out: Nearest) -> None:
        self.search_and_weigh(batch, out, [])

    def search_and_weigh(self, batch: Batch, out: Nearest, rules: Sequence[Rule]) -> list[Weighed]:
        if out.indices.shape[1] > (most := self._cuda.MOST_NEIGHBORS):
            raise ValueError(f"device='cuda' finds at most {most:,} neighbours.")
        among = self._allowed.numbers
        weighed, _ = self._index.search(batch.rows, *out, *batch.exclusion, among, rules)
        return weighed

    def weigh(self, found: Nearest, rules: Sequence[Rule], threads: int) -> list[Weighed]:
        return self._index.weigh(*found, rules)

    def without(self, stamps: Stamps, removals: int) -> "CudaBackend":
        allowed = self._allowed
        return self._with(_allowed=_Allowed(allowed.count, stamps, removals, allowed.mask))

    def among(self, mask: Mask, n_queries: int, threads: int) -> "CudaBackend":
        allowed = self._allowed
        return self._with(_allowed=_Allowed(allowed.count, allowed.stamps, allowed.removals, mask))

    def extended(self, table: Table, threads: int) -> "CudaBackend":
        added, allowed = self.prepare(table), self._allowed
        count = self.rows.shape[0] + added.shape[0]
        check_size((count, added.shape[1]), "The index", False)
        with naming_bad_rows(added, "X"):
            index = self._index.extended(added)
        dtype = np.promote_types(self._on_device.dtype, stored_type(table.dtype))
        rows = _stored_rows(index, dtype)
        return self._with(
            _index=index,
            _on_device=rows,
            rows=rows,
            _allowed=_Allowed(count, allowed.stamps, allowed.removals),
        )

    def subset(self, numbers: Ints, threads: int) -> "CudaBackend":
        return CudaBackend(self._on_device.picked(numbers), self.metric)
