"""Frames as people hold them."""

import datetime
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal
from scipy import sparse

from nnklearn._data.folds import row_keys
from nnklearn._learn.columns import Encoder, read

pd, pl = pytest.importorskip("pandas"), pytest.importorskip("polars")
NAN = np.nan


def codes(X, Q=None):
    table = read(X)
    encoder = Encoder.fitted(table, np.arange(len(X)))
    return encoder.codes(table if Q is None else read(Q))


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame({"a": [1, None, 0]}),
        pd.DataFrame({"a": pd.array([1, None, 0], "Int64")}),
        pd.DataFrame({"a": pd.array([True, None, False], "boolean")}),
        pd.DataFrame({"a": [True, pd.NA, False]}),
        pd.DataFrame({"a": [Decimal(1), None, Decimal(0)]}),
        pd.DataFrame({0: pd.arrays.SparseArray([1, NAN, 0])}),
        pd.DataFrame({"a": pd.to_timedelta([1, None, 0], "s")}),
        pl.DataFrame({"a": [True, None, False]}),
        pl.DataFrame({"a": [1.0, NAN, 0.0]}),
        pl.DataFrame({"a": [datetime.time(0, 0, 1), None, datetime.time()]}),
        [[1], [None], [0]],
        np.ma.masked_equal([[1], [7], [0]], 7),
    ],
)
def test_numbers_with_a_gap(X):
    assert_array_equal(codes(X), [[1], [NAN], [0]])


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame({"a": ["y", None, "x", "y"]}),
        pd.DataFrame({"a": pd.array(["y", None, "x", "y"], "string")}),
        pd.DataFrame({"a": pd.Categorical(["y", None, "x", "y"], ["z", "y", "x"])}),
        pd.DataFrame({"a": pd.Categorical([5, None, 3, 5])}),
        pd.DataFrame({"a": pd.cut([5, NAN, 3, 5], [0, 4, 9])}),
        pd.DataFrame({"a": ["y", NAN, 3, "y"]}),
        pl.DataFrame({"a": ["y", None, "x", "y"]}),
        pl.DataFrame({"a": ["y", None, "x", "y"]}, {"a": pl.Categorical}),
        pl.DataFrame({"a": ["y", None, "x", "y"]}, {"a": pl.Enum(["y", "x"])}),
    ],
)
def test_categories_with_a_gap(X):
    assert_array_equal(codes(X), [[1], [2], [0], [1]])


MOMENTS = [datetime.datetime(2024, 3, 1, 6), None, datetime.datetime(1969, 12, 31)]


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame({"a": MOMENTS}),
        pd.DataFrame({"a": pd.to_datetime(MOMENTS, utc=True).tz_convert("Asia/Tokyo")}),
        pd.DataFrame({"a": ["2024-03-01 06:00", None, "1969-12-31"]}),
        pl.DataFrame({"a": MOMENTS}),
        [[one] for one in MOMENTS],
    ],
)
def test_dates(X):
    friday, wednesday = [1709272800, 21600, 4, 0, 60], [-86400, 0, 2, 30, 364]
    assert_array_equal(codes(X), [friday, [NAN] * 5, wednesday])


def test_a_column_may_change_its_type_after_fit():
    X = pd.DataFrame({"kind": pd.Categorical([3, 5]), "size": [1, 2], "name": ["a", "b"]})
    Q = pd.DataFrame({"kind": [5.0, 4.0], "size": ["2.5", None], "name": [NAN, NAN]})
    assert_array_equal(codes(X, Q), [[1, 2.5, 2], [-1, NAN, 2]])
    with pytest.raises(ValueError, match=r"'size' held numbers.*large"):
        codes(X, Q.assign(size="large"))


def test_names_and_serial_numbers_say_nothing_but_numerals_do():
    numbers = np.arange(100)
    X = pd.DataFrame({"who": [f"p{i}" for i in numbers], "userId": numbers, "paid": numbers})
    X["text"] = (numbers / 2).astype(str)
    assert_array_equal(codes(X), np.c_[-np.ones(100), np.zeros(100), numbers, numbers / 2])


@pytest.mark.parametrize("values", [[[1], [2]], [{}, {}], [1j, 2j], [1, np.inf], [len, max]])
def test_an_error_names_the_column(values):
    with pytest.raises(ValueError, match="'odd'"):
        codes(pd.DataFrame({"fine": [1, 2], "odd": values}))


@pytest.mark.parametrize("values", [[[1], [2]], [{"a": 1}, {"a": 2}]])
def test_nested_polars_columns_are_named(values):
    with pytest.raises(ValueError, match="'odd'"):
        codes(pl.DataFrame({"fine": [1, 2], "odd": values}))


@given(arrays(np.float32, (12, 3), elements=st.sampled_from([0.0, -0.0, 1.0, 2.0, NAN])))
def test_rows_share_a_key_if_and_only_if_they_are_equal(X):
    keys, filled = row_keys(X), np.nan_to_num(X, nan=9)
    assert_array_equal(keys[:, None] == keys, (filled[:, None] == filled).all(axis=2))
    assert_array_equal(row_keys(sparse.csr_array(X.astype(float))), keys)
