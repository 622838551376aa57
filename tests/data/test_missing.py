"""Input keeps its meaning, or is refused with the reason."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import samples
from numpy.testing import assert_array_equal

import nnklearn as nk

X, y = samples.blobs(30, 3, classes=2)
MASKED = np.ma.masked_array(X, np.arange(90).reshape(30, 3) == 16)
TAKING_ROWS = [
    nk.Index,
    lambda rows: nk.Index(X).search(rows),
    lambda rows: nk.Index(X).add(rows),
    lambda rows: nk.NNKClassifier().fit(X, y).predict(rows),
    lambda rows: nk.NearestNeighbors(metric="canberra").fit(rows),
    lambda rows: nk.NNKMeans(2).fit(rows),
    lambda rows: nk.fewshot.classify(X, y, rows),
    lambda rows: nk.images.deformation_distances(rows, X, image_shape=(1, 3)),
    lambda rows: nk.solve_nnk(np.tile(np.eye(3), (30, 1, 1)), rows),
]
TAKING_LABELS = [
    lambda labels: nk.NNKClassifier().fit(X, labels),
    lambda labels: nk.NNKClassifier().fit(X, y).partial_fit(X, labels),
    lambda labels: nk.KNeighborsClassifier().fit(X, labels),
    lambda labels: nk.NNKLabelSpreading().fit(X, labels),
    lambda labels: nk.leave_one_out(nk.NNKClassifier(), X, y, groups=labels),
    lambda labels: nk.fewshot.classify(X, labels, X),
    nk.fewshot.sample_episodes,
]


def with_gap(values, gap):
    return [gap if i == 5 else value for i, value in enumerate(values)]


@pytest.mark.parametrize("call", TAKING_ROWS)
def test_masked_cells_and_na_are_refused(call):
    with pytest.raises(ValueError, match="masked value in row 5"):
        call(MASKED)
    with pytest.raises(ValueError, match="missing value in row 5: <NA>"):
        call(np.where(MASKED.mask, pd.NA, X.astype(object)))


def test_a_mask_that_hides_nothing_changes_nothing():
    assert_array_equal(nk.Index(np.ma.masked_array(X)).search(), nk.Index(X).search())


@pytest.mark.parametrize("call", TAKING_LABELS)
@pytest.mark.parametrize(
    "labels",
    [
        with_gap("ab" * 15, np.nan),
        with_gap("ab" * 15, None),
        with_gap(y, pd.NA),
        pd.Series(with_gap("ab" * 15, None), dtype="string"),
        pd.Series(with_gap("ab" * 15, None), dtype="category"),
        pd.Series(with_gap(y, None), dtype="Int64"),
        pd.Series(with_gap(y > 0, None), dtype="boolean"),
        pl.Series(with_gap("ab" * 15, None)),
        np.ma.masked_array(y, np.arange(30) == 5),
    ],
)
def test_missing_labels_are_refused(call, labels):
    with pytest.raises(ValueError, match=r"(missing label|masked value) in row 5|NaN"):
        call(labels)


@pytest.mark.parametrize("values", [MASKED[:, 1], with_gap(y, pd.NA), with_gap(y, None)])
def test_missing_targets_and_weights_are_refused(values):
    with pytest.raises(ValueError, match=r"^y .* in row 5"):
        nk.NNKRegressor().fit(X, values)
    with pytest.raises(ValueError, match=r"^sample_weight .* in row 5"):
        nk.NNKRegressor().fit(X, y, values)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (pd.Series(y + 2**60, dtype="Int64"), [2**60, 2**60 + 1]),
        (pd.Series(y, dtype="boolean"), [False, True]),
        (pd.Series(y + 2**60, dtype="category"), [2**60, 2**60 + 1]),
        (pl.Series(y + 2**60), [2**60, 2**60 + 1]),
    ],
)
def test_labels_keep_their_type(labels, classes):
    found = nk.NNKClassifier().fit(X, labels).classes_.tolist()
    assert (found, type(found[0])) == (classes, type(classes[0]))


def test_a_frame_of_nullable_labels_keeps_their_type():
    frame = pd.DataFrame({"a": y + 2**60, "b": y}, dtype="Int64")
    assert_array_equal(nk.NNKClassifier().fit(X, frame).predict(X), frame.to_numpy(np.int64))


@pytest.mark.parametrize("form", [list, np.array, pd.Series, pd.Categorical, pl.Series])
def test_minus_one_among_strings_is_no_label(form):
    labels = ["ab"[label] if i < 10 else "-1" for i, label in enumerate(y)]
    assert nk.NNKLabelSpreading().fit(X, form(labels)).classes_.tolist() == ["a", "b"]


@pytest.mark.parametrize("library", [pd, pl])
def test_a_column_of_text_is_named(library):
    frame = library.DataFrame({"age": X[:, 0], "town": ["a", "b"] * 15})
    with pytest.raises(ValueError, match=r"Column 'town' of X .*AutoNNKClassifier"):
        nk.NNKClassifier().fit(frame, y)


@pytest.mark.parametrize("estimator", [nk.NNKClassifier(), nk.KNeighborsClassifier(p=0.5)])
def test_errors_use_the_callers_name(estimator):
    with pytest.raises(ValueError, match=r"^X contains NaN in row 5"):
        estimator.fit(X, y).predict(MASKED.filled(np.nan))


@pytest.mark.parametrize("unit", ["m8[s]", "M8[s]"])
@pytest.mark.parametrize("form", [np.asarray, list, pd.Series, pd.DataFrame])
def test_a_missing_time_is_no_target_or_weight(unit, form):
    times = np.array([1, 2, 3, 4], unit)
    times[2] = "NaT"
    rows = np.arange(4.0)[:, None]
    for model in (nk.NNKRegressor(), nk.NNKClassifier(), nk.AutoNNKRegressor()):
        with pytest.raises(ValueError, match=r"y contains a missing \w+ in row 2"):
            model.fit(rows, form(times))
    with pytest.raises(ValueError, match="sample_weight contains a missing value in row 2"):
        nk.NNKRegressor().fit(rows, rows[:, 0], form(times))
    with pytest.raises(ValueError, match=r"number|NaT"):
        nk.Index(pd.DataFrame({"a": rows[:, 0], "b": times}))
