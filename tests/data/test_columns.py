"""Frames are matched by their columns' names."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import samples
from numpy.testing import assert_array_equal

import nnklearn as nk

X, y = samples.blobs(40, 3)
X *= [1, 5, 25]
CALLS = [
    lambda a, b: nk.Index(a).search(b).distances,
    lambda a, b: nk.nnk_neighbors(a, b).weights,
    lambda a, b: nk.nnk_neighbors(nk.Index(a), nk.Index(b)).weights,
    lambda a, b: nk.dataset_distance(b, a).residuals,
    lambda a, b: nk.dataset_distance_matrix([a, b]),
    lambda a, b: nk.candidate_recall(a, np.tile(np.arange(9), (20, 1)), b, n_neighbors=5),
    lambda a, b: nk.fewshot.classify(a, y[:20], b).probabilities,
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("library", [pd, pl])
def test_reordered_columns_are_matched_by_name(call, library):
    a, b = (library.DataFrame(dict(zip("abc", half.T, strict=True))) for half in (X[:20], X[20:]))
    assert_array_equal(call(a, b[["c", "a", "b"]]), call(X[:20], X[20:]))


@pytest.mark.parametrize("call", CALLS)
def test_other_names_are_refused_until_the_names_are_dropped(call):
    a, b = pd.DataFrame(X[:20], columns=list("abc")), pd.DataFrame(X[20:], columns=list("azc"))
    with pytest.raises(ValueError, match=r"lacks '[bz]', and it also has '[bz]'.*to_numpy"):
        call(a, b)
    assert_array_equal(call(a, b.to_numpy()), call(X[:20], X[20:]))


def test_smaller_inputs_are_matched_by_name_too():
    frame, turned = pd.DataFrame(X, columns=list("abc")), list("cab")
    calls = [
        lambda names: nk.NNKMeans(3, init=frame[:3][names]).fit(frame).cluster_centers_,
        lambda names: nk.NNKRegressor().fit(X, frame).partial_fit(X, frame[names]).predict(X),
        lambda names: (
            nk.NearestNeighbors().fit(nk.NearestNeighbors().fit(frame)).kneighbors(frame[names])
        ),
        lambda names: (
            nk.fewshot.classify(frame, y, frame, center=frame.mean()[names]).probabilities
        ),
    ]
    for call in calls:
        assert_array_equal(call(turned), call(list("abc")))


def test_a_refused_frame_adds_nothing_to_an_index():
    index = nk.Index(pd.DataFrame(X, columns=list("abc")))
    with pytest.raises(ValueError, match="lacks 'b', and it also has 'B'"):
        index.add(pd.DataFrame(X, columns=list("cBa")))
    assert len(index) == len(X)


@pytest.mark.parametrize("names", [list("abc"), [7, 8, 9]])
@pytest.mark.parametrize(
    "model",
    [nk.NNKRegressor(), nk.NNKRegressorCV(5), nk.KNeighborsRegressor(metric="canberra")],
)
@pytest.mark.filterwarnings("error")
def test_an_estimator_knows_the_columns_of_its_index(model, names):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), columns=names)
    model = pickle.loads(pickle.dumps(model.fit(nk.Index(frame), frame[names[0]])))
    for queries in (frame[names[::-1]], nk.Index(frame[names[::-1]])):
        assert_array_equal(model.predict(queries), model.predict(frame.to_numpy()))
    with pytest.raises(ValueError, match="it lacks"):
        model.predict(frame.rename(columns={names[0]: 0 * names[0]}))
