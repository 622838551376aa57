import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from nnklearn._data.equal_rows import first_equal_rows, ranks_by_value
from nnklearn._data.frames import Schema, read

VALUES = np.array([0.0, -0.0, 1.0, np.nan, -np.nan, np.inf])


def first_by_comparing_all_pairs(X):
    a, b = X[:, None], X[None]
    return ((a == b) | (np.isnan(a) & np.isnan(b))).all(axis=2).argmax(axis=1)


@st.composite
def tables(draw):
    """Rows that repeat with other signs of zero and NaN, or with one value changed."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    n_rows, width = draw(st.integers(1, 30)), draw(st.sampled_from([1, 3, 70]))
    X = rng.choice(VALUES, (draw(st.sampled_from([2, 100])), width))
    X = X[rng.integers(len(X), size=n_rows)]
    X[rng.integers(n_rows, size=3), rng.integers(width, size=3)] = 2
    return np.where(((X == 0) | np.isnan(X)) & (rng.random(X.shape) < 0.5), -X, X)


def with_stored_zeros(X):
    matrix = sparse.csr_array(np.where(np.signbit(X), 1, X))
    matrix.data[:] = X[matrix.nonzero()]
    return matrix


FORMS = st.sampled_from([np.asarray, np.asfortranarray, np.float32, with_stored_zeros])


@given(tables(), FORMS, FORMS, st.integers(0, 30))
def test_rows_are_equal_if_their_values_are(X, form, other_form, cut):
    expected = first_by_comparing_all_pairs(X)
    np.testing.assert_array_equal(first_equal_rows(form(X)), expected)
    if 0 < cut < len(X):
        found = first_equal_rows(form(X[:cut]), other_form(X[cut:]))
        np.testing.assert_array_equal(found, expected)


@given(tables(), FORMS)
def test_ranks_follow_the_values_and_not_the_order(X, form):
    order, ranks = np.random.default_rng(0).permutation(len(X)), ranks_by_value(X)
    np.testing.assert_array_equal(ranks_by_value(form(X[order])), ranks[order])
    first = first_by_comparing_all_pairs(X)
    np.testing.assert_array_equal(ranks[:, None] == ranks, first[:, None] == first)


def test_a_transform_decides_what_is_equal():
    X = np.random.default_rng(0).normal(size=(20, 100))
    X[7] = -X[3]
    assert first_equal_rows(X)[7] == 7
    assert first_equal_rows(X, transform=np.abs)[7] == 3


def test_a_frame_is_compared_by_its_cells():
    frame = read(
        pd.DataFrame(
            {
                "id": [1, 2, 3, 4],
                "big": np.array([0, 0, 1, 0]) + 2**60,
                "kind": ["oak", "oak", "oak", None],
                "vector": [[0.0, 1.0], [-0.0, 1.0], [0.0, 1.0], [0.0, 1.0]],
            }
        )
    )
    assert first_equal_rows(Schema.fitted(frame).value_numbers(frame)).tolist() == [0, 0, 2, 3]
