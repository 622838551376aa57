"""Auto models of format 2 had no rows, so theirs are recovered from their coordinates."""

import gzip
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from saved import make_version_2 as second

from nnklearn._data.frames import read
from nnklearn._migrations.coordinates import _categories
from nnklearn._migrations.frames import schema_of_format_2
from nnklearn._util.saved_forms import plain, restored

with gzip.open(second.FILE) as file:
    SAVED = pickle.load(file)["objects"]
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@pytest.mark.parametrize("name", ["unlearned", "auto classifier", "embedding"])
def test_a_classifier_predicts_as_it_did_and_can_be_saved_again(name):
    saved, kind, expected = SAVED[name]
    model, queries = pickle.loads(saved), second.QUERIES[kind]
    assert model.classes_.tolist() == list(expected["classes_"])
    assert model.predict(queries).tolist() == list(expected["predict"])
    assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict_proba(queries), model.predict_proba(queries)
    )
    why = model.explain(queries)
    total = np.exp(why.baseline + why.by_column.sum(axis=1) + why.by_row.sum(axis=1))
    assert_allclose(total / total.sum(axis=1)[:, None], why.probabilities, atol=1e-5)


def test_a_category_with_no_feature_is_recovered_if_it_is_the_only_one():
    lines = np.array([[1.0], [0], [0], [0]])  # Two categories, a gap, and an unlisted one.
    assert _categories(np.array([[0.0], [1]]), lines).tolist() == [1, 0]
    assert _categories(np.array([[0.0], [1]]), lines[[0, 1, 1, 2, 3]]).tolist() == [-1, 0]


def test_every_row_comes_back_with_its_values_number_and_label():
    model = pickle.loads(SAVED["auto regressor"][0])
    rows, schema = model._fitted.rows, model._fitted.schema
    codes = schema.codes(read(second.FRAME))
    assert_allclose(rows.table - rows.table[1], codes - codes[1], rtol=1e-4, atol=1e-4)
    assert_array_equal(rows.targets, second.X[:, :2])
    why = pickle.loads(SAVED["auto classifier"][0]).explain(second.FRAME)
    assert set(why.indices.flat) == {row for row in range(2, 30) if row % 4}
    assert_array_equal(why.row_labels, second.FRAME.index.to_numpy()[why.indices])


@pytest.mark.parametrize("name", ["auto classifier", "embedding"])
def test_rows_come_and_go_but_what_needs_their_values_says_to_fit_again(name):
    saved, kind, _ = SAVED[name]
    model, queries = pickle.loads(saved), second.QUERIES[kind]
    before = model.predict_proba(queries)
    for needs_values in (lambda: model.forget(2), lambda: model.explain(queries).table(0)):
        with pytest.raises(ValueError, match=r"Fit .*again"):
            needs_values()
    first = model._fitted.rows.ledger.n_numbers
    model = pickle.loads(pickle.dumps(model.partial_fit(queries[:1], model.classes_[-2:-1])))
    assert first in model.explain(queries[:1]).indices
    assert_allclose(model.forget(first, refit=False).predict_proba(queries), before, atol=1e-6)


def test_a_schema_of_format_2_reads_as_that_did():
    reader = {"kinds": np.int8([1, 2]), "levels": {1: ["$5", "1", "oak"]}}
    schema = restored(plain(schema_of_format_2(reader, ["at", "kind"])))
    when = pd.to_datetime(["1970-01-01 10:00"] * 4).tz_localize("Asia/Tokyo")
    X = pd.DataFrame({"at": when, "kind": ["$5", True, "Oak", None]})
    assert_array_equal(schema.codes(read(X))[:, [1, 5]], np.c_[[3600] * 4, [0, 1, -1, 3]])
    X["at"] = when.tz_localize(None)  # A date with no zone was taken to be in UTC.
    assert_array_equal(schema.codes(read(X))[:, 1], [36_000] * 4)
