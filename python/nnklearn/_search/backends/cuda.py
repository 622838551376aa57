"""The CUDA back end. The device has its own copy of the rows."""

from collections.abc import Sequence
from copy import copy as shallow_copy
from typing import NamedTuple, Protocol, cast

import numpy as np

from nnklearn import _core
from nnklearn._data.remote import DeviceLayout, DeviceRows, cuda_module
from nnklearn._data.rows import Table, dense_rows, gathered, is_sparse, naming_bad_rows
from nnklearn._search.metrics import Metric
from nnklearn._search.protocols import Batch, Rule, SegmentBackend, Weighed, WeighingShortcut
from nnklearn._search.segments.segment import HasLayout, Held, Layout, Recipe, Segment, rows_in
from nnklearn._search.segments.storage import stored_type
from nnklearn._search.selection import Nearest, write_merged
from nnklearn._util.types import Array, Floats, Ints, Mask


def describe_gpu() -> str:
    try:
        return str(cuda_module().device_name())
    except RuntimeError as error:
        return "not built" if isinstance(error.__cause__, ModuleNotFoundError) else str(error)


def _distance_name(metric: Metric) -> str:
    name = "euclidean" if metric.name == "minkowski" and metric.p == 2 else metric.name
    if name not in cuda_module().Distance.__members__:
        raise ValueError(
            f"device='cuda' has no metric {name!r}. It supports only the Euclidean distance, the "
            "cosine distance and the inner product."
        )
    return name


class _DeviceIndex(Protocol):
    """The CUDA module's `Index`."""

    def search(
        self,
        queries: Table,
        distances: Floats,
        rows: Ints,
        left_out: Ints | None,
        row_groups: Ints | None,
        query_groups: Ints | None,
        among: Array | None,
        rules: Sequence[Rule],
        /,
    ) -> tuple[list[Weighed], int]: ...

    def weigh(self, distances: Floats, rows: Ints, rules: Sequence[Rule], /) -> list[Weighed]: ...


class _OnDevice(NamedTuple):
    """What this back end builds for a segment."""

    device_index: _DeviceIndex
    rows: DeviceRows  # They come back to the host in the type that the CPU would have kept them in.

    @classmethod
    def of(
        cls, tables: Sequence[Table], dtype: np.dtype[np.generic], metric: Metric
    ) -> "_OnDevice":
        cuda = cuda_module()
        index = cuda.Index(tables[0], cuda.Distance.__members__[_distance_name(metric)])
        for table in tables[1:]:
            index = index.extended(table)
        return cls(index, DeviceRows(index, DeviceLayout(*index.rows()), stored_type(dtype)))


def _on_device(segment: Segment) -> _OnDevice:
    return cast(_OnDevice, segment.built)


def _for_device(table: Table) -> Table:
    table = gathered(table)
    return table if isinstance(table, DeviceRows) else dense_rows(table)


def _gathered_on_device(layout: Layout, places: Ints, metric: Metric) -> _OnDevice:
    """Index the rows at these ascending places, without bringing them to the host."""
    owners, offsets = layout.catalog.split(places)
    tables = [
        _on_device(layout.segments[i]).rows.picked(offsets[owners == i]) for i in np.unique(owners)
    ]
    return _OnDevice.of(tables, np.result_type(*(table.dtype for table in tables)), metric)


class CudaBackend(SegmentBackend, WeighingShortcut):
    label = "device='cuda'"

    def __init__(self, segments: HasLayout, recipe: Recipe) -> None:
        self.rows, self.metric, self._layout = rows_in(segments), recipe.metric, segments.layout
        self.most_neighbors = cuda_module().MOST_NEIGHBORS
        self._mask: Mask | None = None

    @staticmethod
    def hold(table: Table, name: str, recipe: Recipe, copy: bool) -> list[Held]:
        _distance_name(recipe.metric)
        if is_sparse(table):
            raise ValueError(
                "device='cuda' needs dense rows. Convert them with toarray(), or use device='cpu'."
            )
        if table.shape[1] > (most := cuda_module().MOST_COLUMNS):
            raise ValueError(f"device='cuda' takes at most {most:,} columns.")
        rows = _for_device(table)
        with naming_bad_rows(rows, name):
            built = _OnDevice.of([rows], table.dtype, recipe.metric)
        borrows = isinstance(rows, np.ndarray) and rows.dtype == built.rows.dtype and not copy
        return [(rows if borrows else built.rows, built)]

    @classmethod
    def join(cls, run: Layout, recipe: Recipe, beside: bool) -> Held:
        built = _gathered_on_device(run, np.arange(len(run.catalog)), recipe.metric)
        return built.rows, built

    def prepare(self, table: Table) -> Table:
        return _for_device(table)

    def search(self, batch: Batch, out: Nearest) -> None:
        self.search_and_weigh(batch, out, [])

    def search_and_weigh(self, batch: Batch, out: Nearest, rules: Sequence[Rule]) -> list[Weighed]:
        if out.indices.shape[1] > self.most_neighbors:
            raise ValueError(f"device='cuda' finds at most {self.most_neighbors:,} neighbours.")
        if len(self._layout.segments) == 1:
            return self._search_segment(0, batch, out, rules)
        found = [Nearest.empty(*out.indices.shape) for _ in self._layout.segments]
        for segment, own in enumerate(found):
            self._search_segment(segment, batch, own, [])
        write_merged(found, out)
        return self.weigh(out, rules, batch.threads) if rules else []

    def _search_segment(
        self, segment: int, batch: Batch, out: Nearest, rules: Sequence[Rule]
    ) -> list[Weighed]:
        """Search one segment, and write the places that its rows have in the whole index.

        The device numbers a segment's rows as they are stored, the removed ones too. So rows are
        renumbered on the way in and out, and the device is told which of them it may find.
        """
        first, last = self._layout.edges()[segment : segment + 2]
        left_out, groups, query_groups = batch.exclusion.of_rows(first, last)
        present, held = self._layout.present_in(segment), self._layout.segments[segment]
        if present is not None and left_out is not None:
            left_out = np.append(present, -1)[left_out]
        if present is not None and groups is not None:
            groups = groups.take(
                np.searchsorted(present, np.arange(held.rows.shape[0])), mode="clip"
            )
        allowed = present
        if self._mask is not None:
            chosen = np.flatnonzero(self._mask[first:last])
            allowed = chosen if present is None else present[chosen]
        among = None if allowed is None else allowed.astype(np.uint32)
        weighed, _ = _on_device(held).device_index.search(
            batch.rows, *out, left_out, groups, query_groups, among, rules
        )
        if first or present is not None:  # A pass over the results can be a fifth of the search.
            places = out.indices if present is None else np.searchsorted(present, out.indices)
            out.indices[:] = np.where(out.indices < 0, -1, first + places)
        return weighed

    def weigh(self, found: Nearest, rules: Sequence[Rule], threads: int) -> list[Weighed]:
        if len(self._layout.segments) == 1:
            built = _on_device(self._layout.segments[0])
            rows = self._layout.catalog.split(found.indices)[1]
        else:
            places, rows = np.unique(found.indices, return_inverse=True)
            built = _gathered_on_device(self._layout, places, self.metric)
        return built.device_index.weigh(found.distances, rows.reshape(found.indices.shape), rules)

    def among(self, mask: Mask, n_queries: int, threads: int) -> "CudaBackend":
        some = shallow_copy(self)
        vars(some).update(_mask=mask.copy())
        return some

    def subset(self, places: Ints, threads: int) -> "CudaBackend":
        ascending, order = np.unique(places, return_inverse=True)
        chosen = _gathered_on_device(self._layout, ascending, self.metric).rows.picked(order)
        ((rows, built),) = self.hold(chosen, "X", recipe := Recipe(self.metric), False)
        return CudaBackend(Layout([Segment(rows, built, _core.RowNames(len(places)))]), recipe)
