"""A user's faiss index as the source of candidates: its ids and its threads."""

import numpy as np
import oracle
import pytest
import samples
from numpy.testing import assert_array_equal

from nnklearn import nnk_neighbors

faiss = pytest.importorskip("faiss")

X, Q = (part.astype(np.float32) for part in samples.split("noise", 400, 20, 8))
EXACT = oracle.neighbors(X, Q, 5)[1]
SHUFFLED = np.random.default_rng(0).permutation(400)


def holding(recipe, ids, rows=X):
    index = faiss.index_factory(8, recipe)
    index.train(X)
    index.add_with_ids(rows, ids)
    if inverted := faiss.try_extract_index_ivf(index):
        inverted.nprobe = inverted.nlist
    return index


def found_by(index):
    return nnk_neighbors(X, Q, n_neighbors=5, candidates=index).indices


@pytest.mark.parametrize("recipe", ["IDMap,Flat", "IDMap2,Flat", "IVF4,Flat", "RR8,IVF4,Flat"])
@pytest.mark.parametrize("ids", [np.arange(400), np.arange(400) + 1, np.arange(400) * 10**10])
def test_ids_that_ascend_with_the_rows_are_understood(recipe, ids):
    assert_array_equal(found_by(holding(recipe, ids)), EXACT)


@pytest.mark.parametrize("ids", [SHUFFLED, SHUFFLED * 7 + 1000])
def test_an_id_map_may_give_the_rows_any_ids(ids):
    assert_array_equal(found_by(holding("IDMap,Flat", ids)), EXACT)


@pytest.mark.parametrize("recipe", ["IDMap,Flat", "IVF4,Flat"])
def test_rows_may_be_added_in_any_order_under_their_numbers(recipe):
    assert_array_equal(found_by(holding(recipe, SHUFFLED, X[SHUFFLED])), EXACT)


def test_ids_that_cannot_be_traced_to_rows_are_not_taken_in_silence():
    with pytest.raises(ValueError, match="ids of its own"):
        found_by(holding("IVF4,Flat", SHUFFLED + 1))
    with pytest.raises(ValueError, match="id 0 more than once"):
        found_by(holding("IDMap,Flat", np.arange(400) // 2))
    with pytest.warns(UserWarning, match="do not find themselves"):
        found_by(holding("IVF4,Flat", SHUFFLED))


def test_faiss_gets_n_jobs_threads_and_keeps_its_own_setting():
    seen = []

    class Watching(faiss.IndexFlatL2):
        def search(self, queries, count):
            seen.append(faiss.omp_get_max_threads())
            return super().search(queries, count)

    index, before = Watching(8), faiss.omp_get_max_threads()
    index.add(X)
    faiss.omp_set_num_threads(3)
    try:
        nnk_neighbors(X, Q, n_neighbors=5, candidates=index, n_jobs=1)
        assert (seen, faiss.omp_get_max_threads()) == ([1], 3)
    finally:
        faiss.omp_set_num_threads(before)
