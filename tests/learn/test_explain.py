import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from learn.shop import FEW, KINDS, VALUES, X, outputs, targets
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax
from sklearn.base import is_classifier

from nnklearn import AutoNNKClassifier, AutoNNKRegressor


def assert_sums(model, Q, tolerance=1e-9):
    why = model.explain(Q)
    parts = why.baseline, why.by_column, why.by_row, outputs(model, Q)
    for baseline, by_column, by_row, expected in (
        zip(*parts, strict=True) if isinstance(why.baseline, list) else [parts]
    ):
        total = baseline + by_column.sum(axis=1) + by_row.sum(axis=1)
        assert_allclose(
            softmax(total, axis=1) if is_classifier(model) else total, expected, atol=tolerance
        )
    return why


def test_an_explanation_accounts_for_the_prediction(model, small_pieces):
    why = assert_sums(model, FEW)
    assert_array_equal(why.predictions, model.predict(FEW))
    assert_array_equal(why.row_labels, X.index.to_numpy()[why.indices])
    assert_array_equal(why.labels, targets(type(model), VALUES)[why.indices])
    assert_array_equal(why.size, (why.weights > 0).sum(axis=1))
    assert_allclose(why.weights.sum(axis=1), 1)
    assert (np.diff(why.weights) <= 0).all()
    assert not why.by_column[:, [3, 5]].any()  # The constant, and the names.
    total = sum(why.terms.values())
    if is_classifier(model):
        assert_allclose(softmax(total, axis=1), model.predict_proba(FEW), atol=1e-12)
        own = why.labels[..., None] == model.classes_
        assert (why.by_row[own] >= 0).all()
        assert (why.by_row[~own] <= 0).all()
    else:
        assert_allclose(why.terms["votes"], (why.weights * why.labels).sum(axis=1), atol=1e-12)
        assert_allclose(total, why.predictions)


@pytest.mark.filterwarnings("ignore:These columns are mostly blank")
def test_it_sums_for_far_queries_class_weights_and_later_classes(models):
    model = copy.copy(models[AutoNNKClassifier]).set_params(class_weight={"up": 3})
    model.partial_fit(FEW[:5], ["new"] * 5, classes=["never"])
    assert_sums(model, pd.concat([FEW, FEW.assign(x=1e6)]))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", ["unlearned", "several outputs", "embedding", "sparse"])
def test_it_sums_for_every_kind_of_model(kind, form, few_steps):
    rng = np.random.default_rng(0)
    count, width = {"unlearned": (12, 3), "several outputs": (150, 3)}.get(form, (150, 300))
    rows = rng.normal(size=(count + 9, 4)) @ rng.normal(size=(4, width))
    rows += rng.normal(size=rows.shape)
    y = targets(kind, rows[:, :2] if form == "several outputs" else rows.sum(axis=1))
    if form == "sparse":
        rows = sparse.hstack([sparse.csr_array(rows), sparse.csr_array((len(y), 5000))], "csr")
    why = assert_sums(kind(random_state=0).fit(rows[9:], y[9:]), rows[:9], 1e-6)
    assert why.table(8).shape == (why.size[8] + 1, rows.shape[1] + 3)


@pytest.mark.parametrize("kind", KINDS)
def test_by_column_recovers_an_additive_truth(kind, few_steps):
    rng = np.random.default_rng(0)
    x, shop = rng.uniform(-2, 2, (3000, 3)), rng.integers(4, size=3000)
    frame = pd.DataFrame(x).add_prefix("x").assign(shop=pd.Categorical(shop))
    truth = np.c_[2 * np.sin(2 * x[:, 0]), x[:, 1], 0 * x[:, 2], np.array([-1, 0, 0, 1.5])[shop]]
    model = kind(random_state=0).fit(
        frame, targets(kind, truth.sum(axis=1) + rng.logistic(size=3000))
    )
    found = model.explain(frame[:500]).by_column
    found = found[..., 1] - found[..., 0] if is_classifier(model) else found
    errors = np.sqrt(np.square(found - (truth - truth.mean(axis=0))[:500]).mean(axis=0))
    assert errors.max() < (0.3 if is_classifier(model) else 0.2)


def test_forgetting_a_listed_row_moves_the_prediction_as_by_row_says(model):
    why, said, moved = model.explain(FEW), [], []
    for query in range(40):
        by_row = why.by_row[query] @ [-1, 1] if is_classifier(model) else why.by_row[query]
        most = np.abs(by_row).argmax()
        without = copy.copy(model).forget(why.indices[query, most], refit=False)
        pair = [outputs(one, FEW[query : query + 1])[0] for one in (model, without)]
        before, after = np.log(pair) @ [-1, 1] if is_classifier(model) else pair
        said.append(
            by_row[most] - why.weights[query, most] * by_row.sum()
        )  # Others take its weight.
        moved.append(before - after)
    assert np.corrcoef(said, moved)[0, 1] > 0.7
    assert 0.5 < np.dot(said, moved) / np.dot(said, said) < 1.5


def test_the_table_has_the_user_s_own_values(model):
    typed = FEW.assign(x=[f"{x:.3f}" for x in FEW.x])
    why = model.explain(typed)
    typed.iloc[7, 1] = "changed later"
    for table in (why.table(7), pickle.loads(pickle.dumps(why)).table(7)):
        assert table.index.tolist() == [FEW.index[7], *why.row_labels[7, : why.size[7]]]
        assert table.iloc[0, :2].tolist() == [f"{FEW.x.iloc[7]:.3f}", FEW.town.iloc[7]]
        pd.testing.assert_frame_equal(
            table[1:][X.columns], X.loc[table.index[1:]], check_dtype=False
        )
        assert table.target.tolist() == [why.predictions[7], *why.labels[7, : why.size[7]]]
        assert table.weight.sum() == pytest.approx(1)
    unlisted = next(name for name in X.index[::-1] if name not in why.row_labels)
    assert unlisted.encode() not in pickle.dumps(why)
    with pytest.raises(ValueError, match="only 60 queries"):
        why.table(60)


def test_a_pickled_explanation_names_no_category_of_an_unlisted_row(few_steps):
    frame = pd.DataFrame({"x": np.arange(300.0), "who": np.repeat(["near", "distant"], 150)})
    saved = pickle.dumps(AutoNNKRegressor(random_state=0).fit(frame, frame.x**2).explain(frame[:1]))
    assert (b"near" in saved, b"distant" in saved) == (True, False)


@pytest.mark.parametrize("kind", KINDS)
def test_copies_are_listed_once(kind, few_steps):
    rng = np.random.default_rng(0)
    rows = rng.integers(3, size=(3000, 2))
    y = targets(kind, rows[:, 0] - 1 + rng.normal(size=3000))
    why = assert_sums(kind(random_state=0).fit(rows, y), rows[:5])
    assert why.indices.shape[1] <= (9 if kind is AutoNNKRegressor else 18)
    same = (rows == rows[why.indices[0, 0]]).all(axis=1)
    if kind is AutoNNKRegressor:
        assert why.labels[0, 0] == pytest.approx(y[same].mean())
    else:
        same &= y == why.labels[0, 0]
    assert why.copies[0, 0] == why.table(0).copies.iloc[1] == same.sum()


@pytest.mark.parametrize("kind", KINDS)
def test_a_repr_is_short_and_shows_no_training_value(kind, few_steps):
    rows = np.random.default_rng(0).normal(size=(60, 300))
    frame = pd.DataFrame(rows).add_prefix("column ").assign(name=[f"private{i}" for i in range(60)])
    y = np.resize(["private", "other"], (60, 9)) if kind is AutoNNKClassifier else rows[:, :9]
    model = kind(random_state=0).fit(frame, y)
    why = model.explain(frame)
    why.table(0)
    for shown in (repr(model), repr(why)):
        assert len(shown) < 1500
        assert "private" not in shown
    assert len(repr(why.halves(0))) < 400
