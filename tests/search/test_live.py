"""An index that changes: ids, removal, filters and snapshots, against a plain dict."""

import copy
import os
import pickle
import signal
import tempfile
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import oracle
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import nnklearn as nk
from nnklearn import Index

SEEDS = st.integers(0, 2**16)


class Machine(RuleBasedStateMachine):
    """The model maps each id to (row number, values), in the order of the numbers."""

    metric, p, in_csr = "euclidean", 2, False

    def rows(self, count, rng):
        if self.metric == "haversine":
            return rng.integers(-6, 7, (count, 2)) / 4 + rng.random((count, 2)) * (count % 2)
        if self.metric in ("hamming", "jaccard"):
            return (rng.random((count, self.width)) < 0.3).astype(rng.choice(["?", "u1", "f4"]))
        values = rng.integers(-2, 3, (count, self.width)) * (rng.random((count, self.width)) < 0.6)
        return values.astype(rng.choice(["i1", "f2", "f4"])) if count % 5 else values * 0.1

    def held(self, values):
        return sparse.csr_array(values.astype(float)) if self.in_csr else values

    def note(self, ids, values):
        for one, row in zip(ids, values, strict=True):
            self.model.pop(one, None)
            self.model[one] = self.next_number, row
            self.next_number += 1

    def new_ids(self, count):
        return [self.id_of(self.next_number + i) for i in range(count)]

    def some_ids(self, share, rng):
        ids = list(self.model)
        return [ids[i] for i in rng.permutation(len(ids))[: int(np.ceil(share * len(ids)))]]

    @initialize(
        id_of=st.sampled_from(
            [int, lambda n: 1000 - 7 * n, lambda n: f"é{n}", lambda n: 2**63 + n]
        ),
        count=st.sampled_from([300, 40, 0]),
        width=st.sampled_from([11, 3]),
        seed=SEEDS,
    )
    def start(self, id_of, count, width, seed):
        self.id_of, self.width = id_of, 2 if self.metric == "haversine" else width
        self.model, self.next_number, self.snapshots = {}, 0, []
        self.folder = tempfile.TemporaryDirectory()
        values, ids = self.rows(count, np.random.default_rng(seed)), self.new_ids(count)
        given = None if id_of is int else ids
        self.index = Index(self.held(values), ids=given, metric=self.metric, p=self.p, n_jobs=1)
        self.note(ids, values)

    @rule(count=st.sampled_from([1, 0, 5, 18, 150]), seed=SEEDS)
    def add(self, count, seed):
        values, ids = self.rows(count, np.random.default_rng(seed)), self.new_ids(count)
        self.index.add(self.held(values), ids=None if self.id_of is int else ids)
        self.note(ids, values)

    @rule(share=st.sampled_from([0.001, 0.05, 1]), new=st.integers(0, 2), seed=SEEDS)
    def replace(self, share, new, seed):
        rng = np.random.default_rng(seed)
        ids = self.new_ids(new) + self.some_ids(share, rng)
        values = self.rows(len(ids), rng)
        self.index.add(self.held(values), ids=ids, replace=True)
        self.note(ids, values)

    @rule(share=st.sampled_from([0.001, 0.04, 0.04, 0, 0.5, 1]), seed=SEEDS)
    def remove(self, share, seed):
        ids = self.some_ids(share, np.random.default_rng(seed))
        self.index.remove(ids)
        for one in ids:
            del self.model[one]
        if ids:
            with pytest.raises(KeyError, match=f"{ids[0]!r}, which is not in"):
                self.index.remove([*list(self.model)[:1], ids[0]])

    @rule(how=st.sampled_from(["mapped", "read", "pickled"]))
    def restart(self, how):
        path = Path(self.folder.name, "index")
        self.index.save(path, overwrite=True)  # It may be an earlier snapshot than the file.
        if how == "pickled":
            self.index = pickle.loads(pickle.dumps(self.index))
        else:
            self.index = Index.load(path, mmap=how == "mapped")

    @rule(go_back=st.booleans())
    def snapshot(self, go_back):
        """Any earlier state can be taken up again, whatever has been made from it since."""
        self.snapshots.append((copy.copy(self.index), dict(self.model), self.next_number))
        if go_back:
            self.index, self.model, self.next_number = self.snapshots.pop(0)

    @rule(share=st.sampled_from([0.03, 0.5, 1]), as_mask=st.booleans(), seed=SEEDS)
    def filter(self, share, as_mask, seed):
        rng = np.random.default_rng(seed)
        ids = among = set(self.some_ids(share, rng))
        if as_mask:
            among = np.ones(self.next_number, bool)
            among[[number for one, (number, _) in self.model.items() if one not in ids]] = False
        self.compare(self.rows(rng.choice([1, 30]), rng), ids, among)
        if len(self.model) < 100:
            self.compare(None, ids, among)

    def compare(self, Q, ids, among):
        everyone = np.array(list(self.model), object)
        numbers = np.array([number for number, _ in self.model.values()], int)
        X = np.reshape([row for _, row in self.model.values()], (-1, self.width))
        matrix = oracle.distances(X if Q is None else Q, X, self.metric, self.p)
        matrix[:, [one not in ids for one in self.model]] = np.inf
        if Q is None:
            np.fill_diagonal(matrix, np.inf)
        asked, most = None if Q is None else self.held(Q), len(ids) - (Q is None)
        with pytest.raises(ValueError, match="too few"):
            self.index.search(asked, max(most, 0) + 1, among=among)
        if most < 1:
            return
        found = self.index.search(asked, min(most, 6), among=among)
        places = np.argsort(matrix, axis=1, kind="stable")[:, : min(most, 6)]
        assert_allclose(found.distances, np.take_along_axis(matrix, places, 1), 1e-12, 1e-15)
        if self.metric in ("haversine", "minkowski"):  # NumPy's functions round ties differently.
            places = np.searchsorted(numbers, found.indices)
            assert_allclose(found.distances, np.take_along_axis(matrix, places, 1), 1e-12, 1e-15)
        assert_array_equal(found.indices, numbers[places])
        assert found.ids.tolist() == everyone[places].tolist()
        radii = found.distances[:, -1] + 1e-9
        within = self.index.radius_search(asked, radii, among=among)
        for line, radius, indices, named in zip(matrix, radii, within[1], within.ids, strict=True):
            assert_array_equal(np.sort(indices), numbers[line <= radius])
            assert named.tolist() == everyone[np.searchsorted(numbers, indices)].tolist()

    @invariant()
    def equals_the_model(self):
        assert len(self.index) == len(self.model)
        assert self.index.ids.tolist() == list(self.model)
        ids = list(self.model)[::-7]
        rows = self.index.get(ids)
        expected = np.reshape([self.model[one][1] for one in ids], (-1, self.width))
        assert_array_equal(rows.toarray() if sparse.issparse(rows) else rows, expected)
        self.compare(self.rows(2, np.random.default_rng(self.next_number)), self.model, None)

    def teardown(self):
        if hasattr(self, "folder"):
            self.index = self.snapshots = None  # Windows deletes no file that is mapped.
            self.folder.cleanup()


@pytest.mark.parametrize("in_csr", [False, True], ids=["dense", "sparse"])
@pytest.mark.parametrize(("metric", "p"), oracle.METRICS[:5] + oracle.OTHER_METRICS)
def test_any_sequence_equals_a_dict(metric, p, in_csr):
    machine = type("Machine", (Machine,), {"metric": metric, "p": p, "in_csr": in_csr})
    examples = settings().max_examples // 16
    run_state_machine_as_test(
        machine, settings=settings(max_examples=examples, stateful_step_count=20)
    )


@pytest.fixture
def X():
    return np.random.default_rng(0).normal(size=(400, 12))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda index, X: index.add(X[:2], ids=["new", "r3"]), "'r3' is already"),
        (lambda index, X: index.add(X[:2], ids=["a", "a"], replace=True), "'a' is repeated"),
        (lambda index, X: index.add(X[:2], ids=["a"]), "1 ids for 2 rows"),
        (lambda index, X: index.add(X[:2], ids={"a", "b"}), "a set has none"),
        (lambda index, X: index.add(X[:2], ids=["a", None]), "has None"),
        (lambda index, X: index.add(X[:2], ids=[1.0, 2.0]), "has 1.0"),
        (lambda index, X: index.add(X[:1], ids=[7]), "are strings, and 7"),
        (lambda index, X: index.add(X[:1]), "need ids"),
        (lambda index, X: index.add(X[:1], replace=True), "replace=True needs ids"),
        (lambda index, X: index.add(X[:1] * np.nan, ids=["r3"], replace=True), "NaN in row 0"),
        (lambda index, X: index.remove(["r1", "r1"]), "'r1' is repeated"),
        (lambda index, X: index.remove(["r1", "x"]), "'x', which is not"),
        (lambda index, X: index.remove([True, False]), "not booleans"),
        (lambda index, X: index.get(3), "3, which is not"),
        (lambda index, X: index.search(X, among=["r1", "x"]), "among has the id 'x'"),
        (lambda index, X: index.search(X, among=[True] * 399), "length 399"),
        (lambda index, X: index.search(X, 3, among=["r1", "r2", "r2"]), "too few"),
        (lambda index, X: index.radius_search(X, [1, 2]), "one for each of the 400"),
        (lambda index, X: index.radius_search(X[:2], [1, np.nan]), "radius"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_nothing(X, change, message):
    ids = [f"r{i}" for i in range(len(X))]
    index = Index(X, ids=ids)
    with pytest.raises(ValueError, match=message):
        change(index, X)
    assert index.ids.tolist() == ids
    assert_array_equal(index.search(X, 3).indices, oracle.neighbors(X, X, 3)[1])


def test_ids_as_people_hold_them(X):
    pd, pl = pytest.importorskip("pandas"), pytest.importorskip("polars")
    for given in (
        range(5, 8),
        np.arange(5, 8, dtype=np.uint64),
        pd.Series([5, 6, 7], dtype="Int64"),
        pl.Series([5, 6, 7]),
        dict.fromkeys([np.int8(5), 6, 7]).keys(),
        np.array(["5", "6", "7"]),
        pd.Series(["5", "6", "7"], dtype="category"),
    ):
        index = Index(X[:3], ids=given)
        index.remove(next(iter(given)))
        assert list(map(int, index.search(X[2:3], 2).ids[0])) == [7, 6]
    given = np.arange(3)
    index = Index(X[:3], ids=given)
    given[:] = index.ids[:] = 9
    assert index.ids.tolist() == [0, 1, 2]


def test_neighbors_are_still_a_pair(X):
    found = Index(X[:3], ids=["a", "b", "c"]).search(X[1:2], 1)
    distances, indices = pickle.loads(pickle.dumps(found))
    assert (distances.item(), indices.item(), len(found)) == (0, 1, 2)
    assert copy.deepcopy(found).ids.item() == found._replace(distances=1).ids.item() == "b"
    assert nk.Neighbors(distances, indices).ids is indices


def test_an_empty_start_takes_the_kind_of_its_first_rows(X):
    index = Index(np.empty((0, 12)))
    assert index.search(X[:0], 2).ids.shape == (0, 2)
    assert [len(one) for one in index.radius_search(X[:2], 9).indices] == [0, 0]
    assert len(index.radius_search([], 1).indices) == 0
    with pytest.raises(ValueError, match="no rows"):
        nk.nnk_neighbors(index, X)
    index.add([])
    index.add(X.astype(np.float16))
    index.add([[1] * 12])
    assert index.get([400]).dtype == np.float16
    index.add([[0.1] * 12])
    assert index.get([401]).tolist() == [[0.1] * 12]


@pytest.mark.parametrize("share", [0.05, 0.5], ids=["in place", "reclaimed"])
@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
def test_everything_over_an_index_sees_only_the_rows_that_remain(X, share, hold):
    kept = np.flatnonzero(np.random.default_rng(1).random(len(X)) > share)
    index, rest, y = Index(hold(X)), hold(X[kept]), (X[kept, 0] > 0).astype(int)
    index.remove(np.setdiff1d(range(len(X)), kept))
    for Q in None, X[:30]:
        found, expected = (nk.nnk_neighbors(one, Q, bandwidth="global") for one in (index, rest))
        assert_array_equal(found.indices, kept[expected.indices])
        assert_array_equal(found.weights, expected.weights)
        assert_array_equal(found.to_csr()[:, kept].toarray(), expected.to_csr().toarray())
    given = nk.nnk_neighbors(index, X[:30], bandwidth="global", candidates=found.indices)
    assert_array_equal(given.indices, found.indices)
    for answer in (
        lambda rows: nk.leave_one_out(nk.NNKClassifier(9), rows, y, groups=kept % 7).predictions,
        lambda rows: pickle.loads(pickle.dumps(nk.NNKClassifier().fit(rows, y))).predict_proba(X),
        lambda rows: nk.NNKOutlierDetector().fit(rows).score_samples(X),
        lambda rows: nk.dataset_distance(rows, rows, kernel="gaussian").residuals,
        lambda rows: nk.nnk_graph(rows, n_neighbors=9).toarray(),
        lambda rows: Index(rows).search(rows, 2).distances,
    ):
        assert_array_equal(answer(index), answer(rest))


@pytest.mark.parametrize("width", [3, 40, 160])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "inner_product"])
def test_filters_on_rows_enough_for_every_screen(metric, width):
    rng = np.random.default_rng(0)
    X = rng.integers(-9, 9, (6000, 6)) @ rng.integers(-3, 3, (6, width))
    X[::9], X[5::50] = X[1], 0
    index, Q = Index(X, metric=metric), X[:40]
    index.remove(range(1, 3000, 6))
    matrix = np.vstack([oracle.distances(query[None], X, metric) for query in Q])
    matrix[:, 1:3000:6] = np.inf
    for mask in X[:, 0] > 0, rng.random(6000) < 0.9, rng.random(6000) < 0.02:
        expected = np.argsort(np.where(mask, matrix, np.inf), axis=1, kind="stable")[:, :20]
        for count in 1, 40:
            assert_array_equal(index.search(Q[:count], 20, among=mask).indices, expected[:count])


def memory_taken_by(work):
    """At its peak, in NumPy's arrays and Python's objects."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
def test_one_row_changes_copy_nothing_of_the_index(hold):
    X = hold(np.random.default_rng(0).random((50_000, 4)))
    states = [Index(X, ids=range(50_000))]

    def change():
        states.append(index := copy.copy(states[-1]))
        index.add(X[:1], ids=[len(states)], replace=True)
        index.remove(len(states) + 100)
        index.search(X[:1])

    change()
    assert memory_taken_by(change)[1] < 40_000
    assert [len(index) for index in states] == [50_000, 49_999, 49_998]


def test_the_space_of_replaced_rows_is_reclaimed():
    X = np.random.default_rng(0).random((2000, 200))
    index = Index(X)

    def replace_thrice():
        for first in list(range(0, 2000, 100)) * 3:
            index.add(X[first : first + 100], ids=range(first, first + 100), replace=True)

    assert memory_taken_by(replace_thrice)[0] < 1.4 * X.nbytes


def test_a_search_sees_the_state_before_a_change_or_after():
    """Each change replaces a pair of rows by two equal ones, so no state has half a pair."""
    ids, pairs = np.arange(200), np.repeat(np.arange(100.0), 2)[:, None]
    index, seen = Index(pairs, ids=ids), []

    def write(first):
        for turn in range(300):
            pair = ids[(first + 2 * turn) % 200 :][:2]
            index.add(np.full((2, 1), turn + first / 7), ids=pair, replace=True)

    writers = [threading.Thread(target=write, args=(first,)) for first in (0, 100)]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        seen.append(index.search([[-1]], 200, among=ids))
    for found in seen:
        order = np.argsort(found.ids[0])
        assert_array_equal(found.ids[0, order], ids)
        assert_array_equal(found.distances[0, order][::2], found.distances[0, order][1::2])
    assert index.search([[0]], 200).indices.max() == 199 + 1200


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_during_an_add_can_add(X, monkeypatch):
    index, inside, go_on = Index(X), threading.Event(), threading.Event()
    index.add(X[:1])
    build, parent = nk._core.Segment, os.getpid()

    def slow_build(*arguments):
        inside.set()
        go_on.wait(10 * (os.getpid() == parent))
        return build(*arguments)

    monkeypatch.setattr(nk._core, "Segment", slow_build)
    writer = threading.Thread(target=index.add, args=(X[1:2],))
    writer.start()
    assert inside.wait(10)
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(5)
            index.add(X[2:3] + 9)
            os._exit(int(index.search(X[2:3] + 9, 1).indices.item() != 401))
        finally:
            os._exit(2)
    go_on.set()
    writer.join()
    assert os.waitpid(child, 0)[1] == 0
    assert_array_equal(index.get([401]), X[1:2])


@pytest.mark.parametrize(
    "hold", [sparse.csr_array, sparse.csr_matrix, np.float16, np.int8, lambda X: X > 0]
)
def test_only_arrays_of_the_three_plain_types_can_be_borrowed(X, hold):
    first, batch = hold(X * 9), hold(X * 9)
    index, streamed = Index(first, copy=False), Index(X[:0])
    streamed.add(batch)
    before = index.search(X, 3).distances
    for rows in first, batch:
        (rows.data if sparse.issparse(rows) else rows)[:] = 0
    for one in index, streamed:
        assert_array_equal(one.search(X, 3).distances, before)


def test_a_first_batch_is_copied(X):
    index, batch = Index(X[:0]), X.copy()
    index.add(batch)
    batch[:] = 0
    assert_array_equal(index.get(range(400)), X)
