"""An index as segments: whose rows they are, their types, merging on a thread, and their caches."""

import copy
import os
import pickle
import signal
import threading

import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

import nnklearn as nk
from nnklearn import Index, _core
from nnklearn._search.backends import cpu
from nnklearn._search.index import state_of
from nnklearn._search.metrics import checked_metric
from nnklearn._search.segments import merging


def layout_of(index):
    return state_of(index).segments.layout


def structured(count, width=128, seed=0):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(count, 10)) @ np.random.default_rng(9).normal(size=(10, width))
    return (rows + rng.normal(size=(count, width)) / 8).astype(np.float32)


@pytest.fixture
def X():
    return np.random.default_rng(0).normal(size=(400, 12)).astype(np.float32)


KEEPERS = {
    "index": lambda X, y: lambda Q, index=Index(X): index.search(Q, 3).indices,  # noqa: B008
    "nnk": lambda X, y: nk.NNKRegressor(9).fit(X, y).predict,
    "knn": lambda X, y: nk.KNeighborsRegressor().fit(X, y).predict,
    "outliers": lambda X, y: nk.NNKOutlierDetector(9).fit(X).score_samples,
    "images": lambda X, y: (
        nk.images.DeformationClassifier(image_shape=(3, 4)).fit(X, y > 0).predict
    ),
}


@pytest.mark.parametrize("name", KEEPERS)
@pytest.mark.parametrize("view", [lambda X: X, lambda X: X[::2], lambda X: X.astype(float)])
def test_refilling_the_users_array_changes_no_answer(X, name, view):
    rows, Q = view(X.copy()), X[:30] + 0.1
    answer = KEEPERS[name](rows, rows[:, 0].copy())
    before = answer(Q)
    rows[:] = rows[::-1] * 3
    assert_array_equal(answer(Q), before)


def test_only_a_read_only_map_or_an_array_on_request_is_borrowed(X, tmp_path):
    np.save(tmp_path / "rows.npy", X)
    read_only, writable = (np.load(tmp_path / "rows.npy", mmap_mode=mode) for mode in ("r", "r+"))
    for rows, asked, borrowed in (
        (X, None, False),
        (X, False, True),
        (writable, None, False),
        (read_only[5:], None, True),
        (read_only, True, False),
    ):
        stored = layout_of(Index(rows, copy=asked)).segments[0].rows
        assert np.shares_memory(stored, rows) == borrowed


def test_an_index_from_an_index_keeps_its_names_or_is_refused(X):
    source = Index(X[:4], ids=list("abcd"), metric="cosine")
    source.remove("b")
    found = Index(source, metric="cosine").search(X[2:3], 1)
    assert (found.ids.item(), found.indices.item()) == ("c", 2)
    with pytest.raises(ValueError, match=r"metric='cosine'.*'euclidean'.*X\.get\(X\.ids\)"):
        Index(source)


@pytest.mark.parametrize("values", [(0, 1), (0, 255), (3, 4, 5)])
@pytest.mark.parametrize("hold", [np.asarray, list, np.uint8])
def test_a_column_of_integers_is_not_read_as_ids(X, values, hold):
    column = hold([values[i % len(values)] for i in range(len(X))])
    with pytest.raises(ValueError, match=r"among.*mask.*booleans"):
        Index(X).search(X[:1], 1, among=column)


def test_lists_of_ids_that_look_a_little_like_masks_are_ids(X):
    index = Index(X)
    for ids in [0, 1], [1, 1], [7, 7, 9], np.arange(400)[::-1]:
        assert index.search(X[20:21], 1, among=ids).ids.item() in ids


def test_an_id_is_in_the_index_while_its_row_is(X):
    index = Index(X[:3], ids=["a", "b", "7"])
    snapshot = copy.copy(index)
    index.remove("b")
    asked = ["a", np.str_("a"), "b", 7, None, 1.5, ["a"]]
    assert [one in index for one in asked] == [True, True] + [False] * 5
    assert "b" in snapshot
    numbered = Index(X[:3])
    numbered.add(X[:1], ids=[2**70])
    asked = [2, np.uint64(2), 2**70, 3, -1, 2**70 + 2**61 - 1, True, "2"]
    assert [one in numbered for one in asked] == [True] * 3 + [False] * 5


@pytest.mark.parametrize("restart", ["none", "pickle", "file"])
def test_one_row_of_float64_widens_no_other(X, restart, tmp_path):
    index, odd = Index(X[:100]), [0.1] * 12
    index.add([odd])
    for first in range(100, 400, 10):
        index.add(X[first : first + 10])
    index.save(tmp_path / "index")
    if restart != "none":
        index = Index.load(tmp_path / "index") if restart == "file" else copy.deepcopy(index)
    assert sum(one.rows.nbytes for one in layout_of(index).segments) == X.nbytes + 8 * 12
    assert (index.get([0, 400]).dtype, index.get([100]).tolist()) == (np.float32, [odd])
    whole = np.insert(X.astype(float), 100, odd, axis=0)
    found, expected = (nk.nnk_neighbors(rows, X[:40] / 9) for rows in (index, whole))
    assert_array_equal(found.indices, expected.indices)
    assert_array_equal(found.weights, expected.weights)


def test_alternating_types_leave_few_segments(X):
    index = Index(X)
    for row in X:
        index.add(row[None])
        index.add(row[None].astype(float) + 1e-9)
    assert len(layout_of(index).segments) < 40
    assert index.get(range(400)).dtype == np.float32


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
def test_weights_across_segments_have_the_bits_of_one(X, metric, hold):
    rows = X * (X > -0.5)
    index, kept = Index(hold(rows[:300]), metric=metric), np.delete(np.arange(400), [3, 333])
    index.add(hold(rows[300:390]))
    index.add(hold(rows[390:]))
    index.remove([3, 333])
    assert len(layout_of(index).segments) == 3
    kernel = "cosine" if metric == "cosine" else "gaussian"
    for Q in None, hold(X[:50]):
        found, expected = (nk.nnk_neighbors(a, Q, kernel=kernel) for a in (index, hold(rows[kept])))
        assert_array_equal(found.indices, kept[expected.indices])
        assert_array_equal(found.weights, expected.weights)


def test_pairs_are_still_screened_once_after_changes():
    X, gone = structured(4700), np.arange(0, 4700, 13)
    index = Index(X[:4400])
    index.add(X[4400:])
    index.remove(gone)
    layout, rest = layout_of(index), np.delete(X, gone, axis=0)
    core = _core.Index.of(tuple(one.built for one in layout.segments), layout.catalog)
    assert core.can_pair()
    paired = np.empty((len(rest), 5)), np.empty((len(rest), 5), np.int64)
    core.search_own_rows(*paired, 2, always_pair=True)
    with_own = Index(rest).search(rest, 6)
    assert_array_equal(paired, (with_own.distances[:, 1:], with_own.indices[:, 1:]))


@given(st.lists(st.integers(1, 300), min_size=1, max_size=200))
def test_segments_stay_few_and_rows_are_seldom_built_again(added):
    sizes, built = [], 0
    for size in added:
        sizes.append(size)
        for run in merging.runs_to_merge(
            sizes[:], sizes[:], [0] * len(sizes), [False] * len(sizes), merging.Pace()
        ):
            sizes[run] = [sum(sizes[run])]
            built += sizes[run.start]
    assert sum(sizes) == sum(added)
    assert len(sizes) <= np.log2(sum(added)) + 1
    assert built <= 1.8 * np.log2(sum(added) + 1) * sum(added)


@pytest.fixture
def held_merge(monkeypatch):
    """Every merge goes to a thread, and waits there until the test lets it go."""
    go_on, join = threading.Event(), cpu.CpuBackend.join
    parent, before = os.getpid(), set(threading.enumerate())

    def slow_join(run, recipe, beside):
        go_on.wait(20 * (os.getpid() == parent))
        return join(run, recipe, beside)

    def finish():
        go_on.set()
        while threads := set(threading.enumerate()) - before:
            threads.pop().join()

    monkeypatch.setattr(merging, "_MOST_BYTES_AT_ONCE", 0)
    monkeypatch.setattr(cpu.CpuBackend, "join", slow_join)
    yield finish
    finish()


def test_writes_and_searches_go_on_during_a_merge_and_are_kept_by_it(X, held_merge):
    ids = np.array([f"r{i}" for i in range(400)], object)
    index = Index(X[:200], ids=ids[:200])
    index.add(X[200:350], ids=ids[200:350])
    model, snapshot = nk.KNeighborsRegressor(1).fit(index, np.arange(350)), copy.copy(index)
    index.remove(["r5", "r250"])
    index.add(X[350:], ids=ids[350:])
    kept = np.delete(np.arange(400), [5, 250])

    def check():
        assert_array_equal(index.search(X, 3).ids, ids[kept][oracle.neighbors(X[kept], X, 3)[1]])
        assert_array_equal(snapshot.get(["r5", "r250"]), X[[5, 250]])
        assert_array_equal(model.predict(X[:350]), np.arange(350))

    check()
    assert [one.rows.shape[0] for one in layout_of(index).segments] == [200, 150, 50]
    held_merge()
    check()
    assert layout_of(index).catalog.sizes == [348, 50]
    assert layout_of(snapshot).segments == layout_of(model.index_).segments
    assert layout_of(snapshot).segments[0] is layout_of(index).segments[0]


def test_work_that_came_due_during_a_merge_is_done_with_no_further_change(X, held_merge):
    index = Index(X[:200])
    index.add(X[200:])
    index.remove(range(300))
    held_merge()
    assert [one.rows.shape[0] for one in layout_of(index).segments] == [100]
    assert_array_equal(index.get(range(300, 400)), X[300:])


def test_a_merge_that_finds_no_memory_loses_nothing(X, held_merge, monkeypatch):
    def fail(*_):
        raise MemoryError

    index = Index(X[:200])
    with monkeypatch.context() as patch:
        patch.setattr(cpu.CpuBackend, "join", fail)
        index.add(X[200:399])
        held_merge()
    assert layout_of(index).catalog.sizes == [200, 199]
    index.add(X[399:])
    held_merge()
    assert layout_of(index).catalog.sizes == [399, 1]
    assert_array_equal(index.get(range(400)), X)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_during_a_merge_merges_for_itself(X, held_merge):
    index = Index(X[:200])
    index.add(X[200:399])
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(10)
            index.add(X[399:])
            held_merge()
            os._exit(int(layout_of(index).catalog.sizes != [399, 1]))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_a_loaded_segment_is_built_once_for_all_states(tmp_path):
    X = structured(3000)
    Index(X).save(tmp_path / "index")
    index = Index.load(tmp_path / "index")
    first = copy.copy(index)

    def measured(one):
        layout = layout_of(one)
        core = _core.Index.of(tuple(segment.built for segment in layout.segments), layout.catalog)
        return core.trace(X[:1], 5)[2]

    assert measured(index) == 3000
    for row in X[:9]:
        index.add(row[None] + 50)
        index.search(X[:1], 5)
    assert measured(first) < 100


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
@pytest.mark.parametrize("count", [9, 900, 4300])
def test_a_cache_gives_the_same_answers_and_builds_nothing(metric, count, simd):
    X, Q, chosen = structured(count), structured(1600, seed=1), checked_metric(metric)
    X[::5], X[1], X[-3:] = X[2], 0, X[-3:] + 1e5
    built = cpu.unbuilt(X, chosen)
    cache = np.concatenate(cpu.cache_of(built, 2))
    cached = cpu.from_cache(X, chosen, cache)
    assert cached[1].has_probes == built[1].has_probes
    assert count < 4300 or cached[1].has_probes
    catalog = _core.Catalog([_core.RowNames(count)], [None], count)
    for queries, recall in (Q[:20], 1), (Q, 0.8):
        answers = []
        for _, segment in built, cached:
            answers.append((np.empty((len(queries), 4)), np.empty((len(queries), 4), np.int64)))
            core = _core.Index.of((segment,), catalog)
            core.search(queries, *answers[-1], 2, None, None, None, recall)
        assert_array_equal(*answers)
    for rows, other in (X[1:], cache), (X, cache[:-64]), (X, cache[:0]), (X.astype(float), cache):
        with pytest.raises(ValueError, match="cache is not for"):
            cpu.from_cache(rows, chosen, other)


def test_a_tree_has_no_cache():
    rows = np.random.default_rng(0).random((3000, 2))
    assert cpu.cache_of(cpu.unbuilt(rows, checked_metric("euclidean")), 1) == []


def test_a_pickle_holds_each_type_once(X):
    index = Index(X)
    index.add([[0.1] * 12])
    assert len(pickle.dumps(index)) < X.nbytes + 1000
