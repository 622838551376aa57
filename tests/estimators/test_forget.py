import pickle

import numpy as np
import pandas as pd
import pytest

import nnklearn

KINDS = ["NNKRegressor", "NNKRegressorCV", "KNeighborsRegressor", "AutoNNKRegressor"]


def fitted(kind, index):
    frame = pd.DataFrame({"x": np.arange(12.0)}, index=index)
    return getattr(nnklearn, kind)().fit(frame, frame.x), frame


def present(model, frame):
    found = (
        model.explain(frame).indices if hasattr(model, "explain") else model.kneighbors(frame)[1]
    )
    return set(found.flat)


@pytest.mark.parametrize("kind", KINDS)
def test_integers_that_could_be_labels_or_numbers_are_refused(kind):
    model, frame = fitted(kind, np.arange(12)[::-1])
    with pytest.raises(ValueError, match=r"labels=.*numbers="):
        model.forget([7])
    model = pickle.loads(pickle.dumps(model)).forget(labels=[7]).forget(numbers=7).forget([0, 11])
    assert present(model, frame) == set(range(12)) - {4, 7, 0, 11}
    for options, message in ({"labels": 7}, "7"), ({}, "one of"), ({"labels": [True]}, "mask"):
        with pytest.raises(ValueError, match=message):
            model.forget(**options)


@pytest.mark.parametrize("kind", ["NNKRegressor", "AutoNNKRegressor"])
@pytest.mark.parametrize(
    "index",
    [
        pd.Index([f"person {i}" for i in "aabcdefghijk"]),
        pd.date_range("2020", periods=11, tz="Asia/Tokyo").repeat([2] + [1] * 10),
        pd.MultiIndex.from_arrays([list("aabcdefghijk"), [1] * 12]),
    ],
)
def test_every_row_of_a_label_goes_also_if_it_came_later(kind, index):
    model, frame = fitted(kind, index)
    model.partial_fit(frame[:1] + 20, [20.0]).forget(labels=index[0]).forget([5])
    assert present(model, pd.concat([frame, frame + 20])) == set(range(2, 12)) - {5}
    assert b"person a" not in pickle.dumps(model)


def test_labels_with_a_time_zone_find_their_rows_in_the_frame():
    # The clocks go back within these hours, so two of the labels differ only in their offsets.
    index = pd.date_range("2020-10-24 22:00", periods=12, freq="h", tz="Europe/Berlin")
    model, frame = fitted("AutoNNKRegressor", index)
    why = pickle.loads(pickle.dumps(model)).explain(frame)
    labels, numbers = why.row_labels.ravel(), why.indices.ravel()
    assert frame.loc[labels].x.tolist() == numbers.tolist()
    assert [label.isoformat() for label in labels] == [t.isoformat() for t in index[numbers]]
    assert b"pandas" not in pickle.dumps(labels)


@pytest.mark.parametrize("kind", ["NNKRegressor", "AutoNNKRegressor"])
def test_a_missing_time_is_a_label_like_any_other(kind):
    index = pd.date_range("2020", periods=11, tz="Asia/Tokyo").insert(0, pd.NaT)
    model, frame = fitted(kind, index)
    assert present(model.forget(labels=index[3]), frame) == set(range(12)) - {3}
    assert present(model.forget(labels=index[0]), frame) == set(range(12)) - {0, 3}


@pytest.mark.parametrize("kind", KINDS[:3])
def test_an_indexs_ids_are_its_rows_labels(kind):
    rows = np.arange(12.0)[:, None]
    model = getattr(nnklearn, kind)().fit(nnklearn.Index(rows, ids=range(11, -1, -1)), rows[:, 0])
    with pytest.raises(ValueError, match=r"labels=.*numbers="):
        model.forget([7])
    with pytest.raises(ValueError, match="may be a mask"):
        model.forget(numbers=[0, 1] * 6)
    assert present(model.forget(labels=[7]), rows) == set(range(12)) - {4}
