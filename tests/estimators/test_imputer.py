import pickle
from decimal import Decimal

import numpy as np
import oracle
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import samples
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_wine
from sklearn.impute import KNNImputer

from nnklearn import NNKImputer
from nnklearn._estimators.unsupervised.gaussian_model import GaussianModel


def with_gaps(rows, share=0.2, seed=0):
    return np.where(np.random.default_rng(seed).random(rows.shape) < share, np.nan, rows)


@given(
    kind=st.sampled_from(samples.KINDS),
    shape=st.tuples(st.integers(1, 30), st.integers(1, 6)),
    share=st.sampled_from([0, 0.2, 0.8]),
    dtype=st.sampled_from([np.float64, np.float32]),
    options=st.fixed_dictionaries(
        {
            "missing_values": st.sampled_from([np.nan, -7, pd.NA]),
            "add_indicator": st.booleans(),
            "keep_empty_features": st.booleans(),
            "n_neighbors": st.sampled_from([1, 5]),
        }
    ),
)
def test_all_but_the_filled_values_is_as_with_knn_imputer(kind, shape, share, dtype, options):
    X, Q = (with_gaps(samples.rows(kind, *shape, seed), share, seed) for seed in (0, 1))
    mark = options["missing_values"]
    stored, asked = (
        np.nan_to_num(a, nan=-7 if mark is not pd.NA and mark == -7 else np.nan).astype(dtype)
        for a in (X, Q)
    )
    before, mine = asked.copy(), NNKImputer(**options).fit(stored)
    reference = KNNImputer(**options | {"missing_values": np.nan}).fit(X.astype(dtype))
    found, wanted = mine.transform(asked), reference.transform(Q.astype(dtype))
    assert_array_equal(asked, before)
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    assert len(mine.get_feature_names_out()) == found.shape[1]
    if not options["keep_empty_features"]:  # KNNImputer does not name the empty ones.
        assert_array_equal(mine.get_feature_names_out(), reference.get_feature_names_out())
    has_values = ~np.isnan(X).all(axis=0)
    kept = np.flatnonzero(has_values | options["keep_empty_features"])
    filled = np.zeros(found.shape, bool)
    filled[:, : len(kept)] = (np.isnan(Q) & has_values)[:, kept]
    # KNNImputer also puts zeros over the values of a column that had none at fit.
    own = np.nan_to_num(Q.astype(dtype))[:, kept]
    wanted[:, : len(kept)] = np.where(has_values[kept], wanted[:, : len(kept)], own)
    assert_array_equal(found[~filled], wanted[~filled])
    for row, place in np.argwhere(filled):
        values = X[:, kept[place]].astype(dtype)
        assert np.nanmin(values) <= found[row, place] <= np.nanmax(values)


def test_a_gap_gets_the_nnk_mean_of_the_rows_that_have_its_column():
    x = samples.rows("noise", 50, 1)
    y = np.sin(x) + x
    found = NNKImputer(n_neighbors=8, alpha=0.5).fit(np.hstack([x, y])).transform([[0.3, np.nan]])
    nearest = np.argsort(np.abs(x[:, 0] - 0.3))[:8]
    sigma = abs(x[nearest[-1], 0] - 0.3)
    gram = oracle.kernel(x[nearest], x[nearest], "gaussian", sigma)
    similarity = oracle.kernel(np.array([[0.3]]), x[nearest], "gaussian", sigma)[0]
    theta = oracle.solve(gram, similarity, 0.5)
    assert_allclose(found[0, 1], theta @ y[nearest, 0] / theta.sum())


def test_the_model_fills_gaps_with_conditional_means(small_pieces):
    rows = with_gaps(samples.rows("low rank", 200, 7), 0.3)
    model = GaussianModel.fitted(rows)
    covariance = np.linalg.inv(model.precision)
    for found, row in zip(model.scores(rows), (rows - model.means) / model.scales, strict=True):
        known = ~np.isnan(row)
        wanted = covariance[:, known] @ np.linalg.solve(
            covariance[np.ix_(known, known)], row[known]
        )
        assert_allclose(found, wanted, atol=1e-9)


@pytest.mark.parametrize("rows", [load_wine().data, samples.rows("low rank", 200, 150)])
def test_it_is_more_accurate_than_knn_imputer(rows):
    rows = rows / rows.std(axis=0)
    mine, theirs = (m.fit_transform(with_gaps(rows)) - rows for m in (NNKImputer(), KNNImputer()))
    assert np.linalg.norm(mine) < np.linalg.norm(theirs)


def test_units_batches_threads_and_saving_change_nothing():
    rows, units = with_gaps(samples.rows("low rank", 80, 5)), np.array([1e-200, 1, 7, 1e9, 1e200])
    model = NNKImputer().fit(rows)
    wanted = model.transform(rows)
    assert_allclose(NNKImputer(n_jobs=1).fit_transform(rows * units) / units, wanted)
    assert_allclose(np.vstack([model.transform([row]) for row in rows]), wanted)
    assert_array_equal(pickle.loads(pickle.dumps(model)).transform(rows), wanted)


def test_gaps_in_any_form_are_filled_alike_and_the_stored_rows_are_copied():
    rows = with_gaps(np.round(9 * samples.rows("low rank", 40, 3)))
    wanted = NNKImputer().fit_transform(rows)
    masked = np.ma.array(np.nan_to_num(rows).astype(int), mask=np.isnan(rows))
    for table in (masked, pd.DataFrame(rows).astype("Float64"), np.where(rows == rows, rows, None)):
        assert_array_equal(NNKImputer().fit_transform(table), wanted)
    whole = pd.DataFrame(rows).astype("Int64")
    assert_array_equal(NNKImputer().fit_transform(whole), wanted.round())
    own = rows.copy()
    model = NNKImputer(copy=False).fit(own)
    assert model.transform(own) is own
    assert_array_equal(own, wanted)
    own[:] = 0
    assert_array_equal(model.transform(rows), wanted)


def test_a_row_with_no_value_gets_the_means():
    rows = with_gaps(samples.rows("low rank", 40, 3))
    assert_allclose(NNKImputer().fit(rows).transform([[np.nan] * 3])[0], np.nanmean(rows, axis=0))


def test_frames_keep_their_names():
    frame = pd.DataFrame({"a": [1, 2, None], "b": [None] * 3, "c": [4, 5, 6]}, dtype=float)
    found = NNKImputer(add_indicator=True).set_output(transform="pandas").fit_transform(frame)
    assert list(found) == ["a", "c", "missingindicator_a", "missingindicator_b"]


def test_identical_rows_all_count_however_they_are_sorted():
    rng = np.random.default_rng(0)
    kind = rng.integers(3, size=900)
    rows = np.c_[kind, kind + rng.normal(size=900)]
    found = NNKImputer().fit(rows[rows[:, 1].argsort()]).transform(np.c_[range(3), [np.nan] * 3])
    assert_allclose(found[:, 1], [rows[kind == one, 1].mean() for one in range(3)])


def trees():
    size = np.linspace(1, 60, 60)
    return pd.DataFrame(
        {
            "id": np.arange(60),
            "size": size,
            "kind": np.where(size > 30, "oak", "elm"),
            "band": pd.cut(size, [0, 20, 40, 60]),
            "price": [f"${100 * one:,.2f}" for one in size],
            "old": size > 15,
            "sown": pd.Timestamp("2020-01-01", tz="Asia/Tokyo") - pd.to_timedelta(size, "D"),
        },
        np.arange(60)[::-1],
    )


@pytest.mark.parametrize("library", [lambda X: X, pl.from_pandas, pa.Table.from_pandas])
def test_a_raw_frame_comes_back_as_a_frame_with_every_kind_filled(library):
    clean = trees()
    if not isinstance(library(clean[["id"]]), pd.DataFrame):
        clean = clean.assign(band=clean.band.cat.rename_categories(str)).reset_index(drop=True)
    X = clean.astype({"old": object})
    for row, name in zip([5, 50, 28, 45, 35, 10], X.columns[1:], strict=True):
        X.loc[X.index[row], name] = None
    X.loc[X.index[45], "price"] = "unknown"
    model = pickle.loads(pickle.dumps(NNKImputer().fit(library(X))))
    found = model.transform(library(X))
    assert type(found) is type(library(X))
    found = found if isinstance(found, pd.DataFrame) else found.to_pandas()
    exact = ["id", "kind", "band", "old"]
    pd.testing.assert_frame_equal(found[exact], clean[exact], check_categorical=False)
    prices = found.price.str.replace("[$,]", "", regex=True).astype(float)
    assert_allclose(np.c_[found["size"], prices / 100], clean[["size", "size"]], atol=2)
    assert (found.sown - clean.sown).abs().max() <= pd.Timedelta(days=2)
    alone = model.transform(library(X.iloc[[50]]))
    assert [str(value) for value in alone["kind"]] == ["oak"]


def columns_of_every_type():
    """Each column has 30 cells, of which that in row 3 is missing."""
    rng = np.random.default_rng(0)
    x, large = rng.normal(size=30), rng.integers(2**60, 2**62, 30).tolist()
    when = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(10**17, size=30))
    amounts = [f"${1e4 * abs(value):,.2f}" for value in x]
    columns = {
        "large": (large, "Int64"),
        "small": (rng.integers(100, size=30), "UInt8"),
        "single": (x, "float32"),
        "infinite": ([np.inf, -np.inf, *x[2:]], float),
        "nanoseconds": (when.tz_localize("UTC"), "datetime64[ns, Asia/Tokyo]"),
        "duration": (when - when[0], "m8[ns]"),
        "decimal": ([Decimal(value) / 1000 for value in large], object),
        "day": (when.date, object),
        "time": (when.time, object),
        "digits": (list(map(str, large)), object),
        "amount": (["<$10.00", "ask", *amounts[2:]], object),
        "written date": (["never", *when.strftime("%d/%m/%Y")[1:]], object),
        "compact date": (when.strftime("%Y%m%d").astype(int), "Int64"),
        "state": ([" OHIO", "ND", *["Ohio", *"ABCDEFGHIJKLM"] * 2], object),
    }
    return pd.DataFrame(
        {
            name: pd.Series([*cells[:3], None, *cells[4:]], dtype=dtype)
            for name, (cells, dtype) in columns.items()
        }
    )


@pytest.mark.parametrize("library", [lambda X: X, pl.from_pandas, pa.table])
def test_every_cell_that_was_not_missing_comes_back_as_it_was(library):
    X = library(columns_of_every_type())
    X = X.set_axis(np.arange(30) % 7) if isinstance(X, pd.DataFrame) else X
    model = pickle.loads(pickle.dumps(NNKImputer().fit(X)))
    for Q in (X, X[:5]):
        found = model.transform(Q)
        assert found[:3].equals(Q[:3])
        assert found[4:].equals(Q[4:])
        # The filled cells are read as their columns were.
        again = NNKImputer(add_indicator=True).fit(X).transform(found)
        assert again.shape[1] == 2 * Q.shape[1]
        assert not any(
            np.asarray(again[f"missingindicator_{c.name}"]).any() for c in model.columns_
        )


def test_a_fill_comes_from_finite_values_and_a_new_unreadable_cell_stays():
    X = pd.DataFrame({"x": np.arange(20.0), "ratio": [*np.arange(17.0), np.inf, np.inf, None]})
    model = NNKImputer().fit(X)
    assert 10 < model.transform(X).ratio[19] <= 16
    with pytest.warns(UserWarning, match="'ratio'.*'huge'"):
        found = model.transform(pd.DataFrame({"x": 5.0, "ratio": ["huge", "4", "n/a"]}))
    assert found.ratio[:2].tolist() == ["huge", "4"]
    assert float(found.ratio[2]) == pytest.approx(5, abs=1)


def test_a_column_that_was_empty_at_fit_keeps_its_later_values():
    model = NNKImputer(keep_empty_features=True).fit(pd.DataFrame({"x": [1, 2], "new": None}))
    assert model.transform(pd.DataFrame({"x": 1, "new": [7.5, None]})).new.tolist() == [7.5, 0]


LARGE = [[2**62 + 1, 1], [2**62 + 3, 2], [2**61 + 1, 9], [-1, 9]]


@pytest.mark.parametrize(
    "X",
    [
        LARGE,
        np.array(LARGE),
        np.array(LARGE, object),
        np.ma.masked_equal(LARGE, -1),
        np.array(LARGE, np.longdouble),
        [{"a": a, "b": b} if a > 0 else {"b": b} for a, b in LARGE],
    ],
)
def test_arrays_and_records_keep_every_digit(X):
    given = [row["a"] if isinstance(row, dict) else row[0] for row in X[:3]]
    found = np.asarray(NNKImputer(missing_values=-1).fit_transform(X), object)[:, 0]
    assert list(map(int, found[:3])) == list(map(int, given))
    assert 2**61 <= found[3] <= 2**62


def test_a_key_that_a_lone_record_lacks_is_filled():
    records = [{"size": 1.5 * n, "kind": "oak" if n > 5 else "elm"} for n in range(12)]
    model = NNKImputer().fit(records)
    assert model.transform({"size": 15.0}).to_dict("records") == [{"size": 15.0, "kind": "oak"}]
    among_others = model.transform([{"kind": "elm"}, *records])
    pd.testing.assert_frame_equal(model.transform([{"kind": "elm"}]), among_others[:1])


def test_vectors_help_and_stay_as_they_are():
    vectors = np.repeat(np.eye(2, 20), 10, axis=0)
    X = pd.DataFrame({"v": list(vectors), "x": [1.0] * 10 + [5.0] * 9 + [None]})
    found = NNKImputer().fit_transform(X)
    assert_array_equal(np.stack(found.v), vectors)
    assert found.x[19] > 4


def test_an_array_with_text_is_filled_too():
    rows = [[1, "a"], [2, "a"], [8, "b"], [9, "b"], [8.5, None]]
    assert NNKImputer().fit_transform(rows)[4].tolist() == [8.5, "b"]
