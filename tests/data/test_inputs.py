"""Data as people hold it gives the result of a clean array."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from nnklearn import Index, KNeighborsClassifier, NNKClassifier, NNKImputer, describe_columns

rng = np.random.default_rng(0)
X = rng.integers(100, size=(90, 12)).astype(float)
Q = rng.integers(100, size=(20, 12)).astype(float)
y = rng.integers(3, size=90)


def read_only(array):
    return np.broadcast_to(array, array.shape)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), offset=1).reshape(array.shape)


def repeated_entries(array):
    half = sparse.csr_matrix(array / 2)
    return sparse.csr_matrix(
        (np.repeat(half.data, 2), np.repeat(half.indices, 2), 2 * half.indptr), array.shape
    )


FORMS = {
    "list": np.ndarray.tolist,
    "pandas": pd.DataFrame,
    "pandas nullable": lambda a: pd.DataFrame(a).convert_dtypes(),
    "polars": lambda a: pl.DataFrame(a, orient="row"),
    "torch": lambda a: pytest.importorskip("torch").tensor(a, dtype=None),
    "torch bfloat16": lambda a: pytest.importorskip("torch").tensor(a).bfloat16(),
    "bfloat16": lambda a: a.astype(pytest.importorskip("ml_dtypes").bfloat16),
    **{
        code: lambda a, code=code: a.astype(code)
        for code in ["i1", "u1", "i2", "u2", "i4", "u8", "f2", "f4", "g", ">f4", ">f8", ">i2", "O"]
    },
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(np.repeat(a, 2, axis=0), 3, axis=1)[::2, ::3],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "column slice": lambda a: np.hstack([a, a])[:, :12],
    "read-only": read_only,
    "unaligned": unaligned,
    "csc": sparse.csc_array,
    "repeated entries": repeated_entries,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_clean_result(form):
    assert_array_equal(Index(form(X)).search(form(Q)), Index(X).search(Q))
    for cls in (NNKClassifier, KNeighborsClassifier):
        found = cls().fit(form(X), y).predict_proba(form(Q))
        assert_allclose(found, cls().fit(X, y).predict_proba(Q), rtol=0, atol=1e-12)


@pytest.mark.parametrize("form", ["bfloat16", "torch bfloat16"])
@pytest.mark.parametrize("holder", [lambda rows: rows, list])
def test_the_reader_takes_bfloat16_too(form, holder):
    rows = np.where(X > 90, np.nan, X).astype(np.float32)
    given = holder(FORMS[form](rows))
    assert describe_columns(given) == describe_columns(rows)
    assert_array_equal(
        np.float32(NNKImputer().fit_transform(given)), NNKImputer().fit_transform(rows)
    )


def test_booleans_are_zeros_and_ones():
    assert_array_equal(Index(X > 50).search(Q > 50), Index(1.0 * (X > 50)).search(1.0 * (Q > 50)))


def test_polars_column_names_are_checked():
    frame = pl.DataFrame(X, orient="row")
    with pytest.raises(ValueError, match="feature names should match"):
        NNKClassifier().fit(frame, y).predict(frame.select(frame.columns[::-1]))


def peak_bytes(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_memory_map_is_not_copied(tmp_path):
    rows = rng.random((20_000, 100), np.float32)
    np.save(tmp_path / "rows.npy", rows)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    found, peak = peak_bytes(lambda: Index(mapped).search(mapped[:9]))
    assert_array_equal(found, Index(rows).search(rows[:9]))
    assert peak < rows.nbytes / 20


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_a_million_queries_are_converted_piece_by_piece(dtype):
    queries = rng.integers(100, size=(1_000_000, 48), dtype=dtype)
    model = KNeighborsClassifier(1).fit(queries[:40].astype(float), np.arange(40))
    found, peak = peak_bytes(lambda: model.predict(queries))
    assert_array_equal(found[:40], np.arange(40))
    assert peak < 4 * queries.size / 2  # Half of a float32 copy.


def test_wide_sparse_rows_are_never_densified():
    places = rng.integers(2000, size=40_000), rng.zipf(1.2, 40_000) % 100_000
    rows = sparse.csr_array((rng.random(40_000), places), (2000, 100_000))
    model = NNKClassifier(10, kernel="cosine")
    found, peak = peak_bytes(lambda: model.fit(rows, np.arange(2000) % 7).predict(rows[:300]))
    assert_array_equal(found, np.arange(300) % 7)
    assert peak < 20e6
