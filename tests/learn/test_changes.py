"""Adding, forgetting and saving rows."""

import io
import pickle
import threading

import numpy as np
import pandas as pd
import pytest
from learn.shop import FEW, KINDS, TRUTH, VALUES, X, outputs, targets
from numpy.testing import assert_allclose, assert_array_equal

from nnklearn import AutoNNKClassifier, AutoNNKRegressor


def test_quick_forgetting_undoes_adding_and_rows_keep_their_numbers(model):
    before, kind = outputs(model, FEW), type(model)
    more = pd.concat([FEW, X[:40]])  # New points, and copies of old ones.
    model.partial_fit(more, targets(kind, np.full(100, 9.0)))
    assert np.abs(outputs(model, FEW) - before).max() > 0.03
    assert_allclose(outputs(model.forget(range(1200, 1300), refit=False), FEW), before, atol=1e-9)
    model.forget(np.arange(600), refit=False).partial_fit(FEW[:1], targets(kind, TRUTH[:1]))
    why = model.explain(FEW)
    assert why.indices.min() >= 600
    assert set(why.row_labels[why.indices >= 1200]) == {FEW.index[0]}
    assert set(why.indices[why.indices >= 1200]) == {1300}
    # The same as if the first 600 had been stored afresh.
    model.forget(1300, refit=False).partial_fit(X[:600], targets(kind, VALUES[:600]))
    assert_allclose(outputs(model, FEW), before, atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_forgetting_gives_the_fit_on_the_other_rows_and_leaves_no_trace(kind, few_steps):
    frame, y = (
        X[:200].copy(),
        targets(kind, VALUES[:200]).astype(object if kind is AutoNNKClassifier else float),
    )
    frame.iloc[:3, :2] = 1234.5678, "Secretville"
    y[:3] = "rare illness" if kind is AutoNNKClassifier else 8765.4321
    weights, groups = 1 + np.arange(200) % 3, np.arange(200) // 2
    model = kind(random_state=0).fit(frame, y, weights, groups)
    model = pickle.loads(pickle.dumps(model)).forget(labels=frame.index[:3])
    fresh = kind(random_state=0).fit(frame[3:], y[3:], weights[3:], groups[3:])
    assert_array_equal(outputs(model, FEW), outputs(fresh, FEW))
    assert_array_equal(model.explain(FEW).indices, fresh.explain(FEW).indices + 3)
    saved = pickle.dumps(model)
    for secret in (
        b"Secretville",
        b"rare illness",
        *map(np.ndarray.tobytes, np.array([[1234.5678], [8765.4321]])),
    ):
        assert secret not in saved


def test_an_unseeded_model_forgets_with_the_seed_that_it_drew(few_steps):
    rows = np.random.default_rng(0).normal(size=(120, 30))
    model = AutoNNKClassifier().fit(rows[:100], rows[:100].sum(axis=1) > 0)
    before = model.predict_proba(rows)
    model.partial_fit(rows[100:], np.ones(20, bool)).forget(range(100, 120))
    assert_array_equal(model.predict_proba(rows), before)


def test_a_refused_change_changes_nothing(model):
    before, y = outputs(model.forget(3, refit=False), FEW), targets(type(model), TRUTH[:60])
    for rows, message in ([5, 3], "3"), ([5, 1200], "1200"), (np.r_[:3, 4:1200], "every row"):
        with pytest.raises(ValueError, match=message):
            model.forget(rows)
    for method in (model.fit, model.partial_fit):
        with pytest.raises(ValueError, match="'x' contains a value beyond"):
            method(FEW.assign(x=1e200), y)
    assert_array_equal(outputs(model, FEW), before)


def test_changes_take_turns(models):
    model = pickle.loads(pickle.dumps(models[AutoNNKRegressor]))
    adding = threading.Thread(
        target=lambda: [
            model.partial_fit(FEW[i : i + 2], TRUTH[i : i + 2]) for i in range(0, 60, 2)
        ]
    )
    adding.start()
    for row in range(30):
        model.forget(row, refit=False)
    adding.join()
    listed = model.explain(pd.concat([X[:30], FEW])).indices
    assert (listed.min() >= 30, set(range(1200, 1260)) <= set(listed.flat)) == (True, True)


@pytest.mark.parametrize("as_frame", [False, True])
def test_the_model_owns_its_rows(as_frame, few_steps):
    rows = np.random.default_rng(0).normal(size=(80, 3))
    queries, y = rows[:9].copy(), rows[:, 0].copy()
    model = AutoNNKRegressor(random_state=0).fit(
        pd.DataFrame(rows, copy=False) if as_frame else rows, y
    )
    before = model.predict(queries)
    rows[:], y[:] = 0, 0
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(queries), before)


class PlainOnly(pickle.Unpickler):
    def find_class(self, module, name):
        assert module == "nnklearn" or module.split(".")[0] in ("numpy", "builtins"), module
        return super().find_class(module, name)


def test_a_pickle_is_plain_and_small_and_holds_no_forgotten_label(model):
    saved = pickle.dumps(model.forget(777, refit=False))
    assert (b"0-777" in saved, b"0-778" in saved) == (False, True)
    assert len(saved) < 3 * 8 * X.size + 1e6
    assert_array_equal(outputs(PlainOnly(io.BytesIO(saved)).load(), FEW), outputs(model, FEW))


def test_the_pickle_of_a_few_wide_rows_is_small(few_steps):
    rows = np.random.default_rng(0).normal(size=(300, 768)).astype(np.float32)
    y = np.arange(300) % 10
    model = AutoNNKClassifier(random_state=0).fit(rows + rows[y] / 4, y)
    assert model.kind_ == "embedding"
    assert len(pickle.dumps(model)) < 3 * rows.nbytes + 1e6


def test_rows_are_pooled_by_their_values_even_if_their_hashes_collide(monkeypatch):
    def same_key(table):
        return np.zeros(table.shape[0], np.uint64)

    monkeypatch.setattr("nnklearn._learn.indexed.row_keys", same_key)
    model = AutoNNKRegressor().fit([[0.0], [1], [1], [2]], [0, 10, 20, 30])
    model.partial_fit([[1.0], [3], [3]], [60, 40, 50])
    assert_allclose(model.predict([[0], [1], [2], [3]]), [0, 30, 30, 45], atol=1e-4)
