"""Candidates from the user's faiss index."""

import sys
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from nnklearn._data.rows import Table, dense_rows
from nnklearn._util.threads import safe_after_fork
from nnklearn._util.types import Array, Ints

_Result = TypeVar("_Result")

# This takes queries, about how many rows each should get, and threads, and returns row numbers.
Search: TypeAlias = Callable[[Table, int, int], Ints]
# This turns faiss's labels into row numbers.
Reading: TypeAlias = Callable[[Ints], Ints]

# To see what an index's ids mean, so many stored rows are looked up, each for so many results.
# An index of any use finds a stored row itself first, or nearly so.
_PROBES, _PROBE_DEPTH, _LEAST_RECIPROCAL_RANK = 32, 10, 0.5


class FaissIndex(Protocol):
    """What is used of any faiss index, or of something else with that interface."""

    metric_type: int

    def search(self, queries: Array, k: int, /) -> tuple[Array, Ints]: ...


def _limited(threads: int, call: Callable[[], _Result]) -> _Result:
    """Call faiss with at most so many threads.

    It takes no such argument, but reads OpenMP's count, of which each calling thread has its own.
    """
    faiss = sys.modules.get("faiss")
    if faiss is None:  # The index only has faiss's interface.
        return safe_after_fork(call)
    before = faiss.omp_get_max_threads()

    def run() -> _Result:
        faiss.omp_set_num_threads(min(threads, before))
        try:
            return call()
        finally:
            faiss.omp_set_num_threads(before)

    return safe_after_fork(run)


def _for_faiss(table: Table) -> Array:
    return np.ascontiguousarray(dense_rows(table), np.float32)


def _mapped_ids(faiss: ModuleType, index: FaissIndex) -> Ints | None:
    """Return the ids of an IndexIDMap in the order of addition, or None for another index."""
    while isinstance(index, faiss.IndexPreTransform):
        index = faiss.downcast_index(index.index)
    return faiss.vector_to_array(index.id_map) if hasattr(index, "id_map") else None


def _listed_ids(faiss: ModuleType, inverted: Any) -> Ints:
    """Return the ids of the user's inverted file, which keeps no order."""
    lists, ids = inverted.invlists, [np.empty(0, np.int64)]
    for number in range(lists.nlist):
        if size := lists.list_size(number):
            held = lists.get_ids(number)
            ids.append(faiss.rev_swig_ptr(held, size).copy())
            lists.release_ids(number, held)
    return np.concatenate(ids)


def _readings(ids: Ints, in_order: bool) -> list[Reading]:
    """List what the ids may mean: they ascend with the rows, or were given in the rows' order."""
    order = np.argsort(ids, kind="stable")
    ascending = ids[order]
    if (repeated := ascending[1:][np.diff(ascending) == 0]).size:
        raise ValueError(
            f"The faiss index given as candidates holds the id {repeated[0]} more than once."
        )

    def rank(labels: Ints) -> Ints:
        return np.where(labels == -1, -1, np.searchsorted(ascending, labels))

    def place(labels: Ints) -> Ints:
        return np.where(labels == -1, -1, order[rank(labels)])

    return [rank, place] if in_order and (np.diff(order) < 0).any() else [rank]


def _reading_of(index: FaissIndex, rows: Table, threads: int) -> Reading:
    """Choose the meaning of the index's labels under which stored rows find themselves."""
    faiss = sys.modules.get("faiss")
    if faiss is None or not isinstance(index, faiss.Index):
        return np.asarray
    n_rows, ids = rows.shape[0], _mapped_ids(faiss, index)
    in_order, inverted = ids is not None, faiss.try_extract_index_ivf(index)
    if inverted is None if ids is None else np.array_equal(ids, np.arange(n_rows)):
        return np.asarray
    chosen = np.unique(np.linspace(0, n_rows - 1, _PROBES).astype(np.int64))
    probes = dense_rows(rows[chosen])
    labels = _limited(threads, lambda: index.search(_for_faiss(probes), _PROBE_DEPTH)[1])
    if np.array_equal(labels[:, 0], chosen):  # The usual case, which needs no pass over the ids.
        return np.asarray
    ids = _listed_ids(faiss, inverted) if ids is None else ids

    def reciprocal_rank(reading: Reading) -> float:
        found = dense_rows(rows[np.maximum(reading(labels), 0).ravel()]).reshape(*labels.shape, -1)
        hits = (found == probes[:, None]).all(axis=2) & (labels != -1)
        return float((hits / np.arange(1, _PROBE_DEPTH + 1)).max(axis=1).mean())

    readings = _readings(ids, in_order)
    numbers = ids.min() == 0 and ids.max() == n_rows - 1
    merits = [reciprocal_rank(reading) for reading in readings]
    if max(merits) >= _LEAST_RECIPROCAL_RANK:
        return readings[int(np.argmax(merits))]
    if not (numbers or in_order):
        raise ValueError(
            "The faiss index given as candidates has ids of its own, and they do not ascend in "
            "the order of the rows of X. Add the rows to it without ids, or wrap it in "
            "faiss.IndexIDMap."
        )
    if index.metric_type == faiss.METRIC_L2:  # By inner product a row need not be its own nearest.
        warnings.warn(
            "Some rows of X do not find themselves in the faiss index given as candidates. That "
            "index must hold the same rows as X, either in the same order or with their row "
            "numbers as ids.",
            stacklevel=2,
        )
    # Ids that are no row numbers leave only the order of addition.
    return readings[int(np.argmax(merits))] if numbers else readings[-1]


def given_search(index: FaissIndex, rows: Table, threads: int) -> Search:
    """Wrap the user's index, which holds `rows`, so that it returns row numbers."""
    reading = _reading_of(index, rows, threads)
    return lambda queries, count, threads: reading(
        _limited(threads, lambda: index.search(_for_faiss(queries), count)[1])
    )
