import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from nnklearn import audit, describe_columns
from nnklearn._data.copies import Copies
from nnklearn._data.folds import units_of


def people(rng, count):
    """One measurement, which no two rows share by chance, beside a few discrete columns."""
    return np.c_[rng.integers(2, size=count), rng.poisson(1, count), rng.normal(size=count)]


@given(st.integers(0, 999), st.integers(1, 40))
def test_copies_of_a_measurement_are_proven_and_held_out_together(seed, n_copies):
    rng = np.random.default_rng(seed)
    rows, sources = people(rng, 1200), np.r_[:1000, rng.choice(1000, n_copies, replace=False)]
    assert_array_equal(Copies(rows[sources]).proven(), sources)
    units = units_of(rows[sources], np.zeros(len(sources)))
    assert_array_equal(units, units[sources])
    asked = np.r_[1000:1200, sources[1000:]]
    assert_array_equal(Copies(rows[:1000], rows[asked]).proven()[1000:], asked)


@pytest.mark.parametrize("sizes", [[3000], [60], [3000, 2], [20_000, 2, 3], [30, 30], [3] * 9])
def test_rows_that_are_equal_by_chance_are_seldom_proven(sizes):
    rows = np.random.default_rng(0).integers(sizes, size=(1500, len(sizes)))
    copies = Copies(rows[:1000], rows[1000:])
    assert np.any(copies.first != np.arange(1500))
    assert np.sum(copies.proven() != np.arange(1500)) <= 2


def dependent(kind, rng, count):
    if kind == "one trait":
        return np.digitize(2 * rng.normal(size=(count, 1)) + rng.normal(size=(count, 14)), [-1, 1])
    sizes = rng.integers(60, size=(count, 2))
    if kind == "derived":
        return np.c_[sizes, np.sqrt(sizes[:, 0]) + np.log1p(sizes[:, 1])]
    return np.c_[sizes, np.sin(sizes), np.cos(sizes)]


@pytest.mark.parametrize("kind", ["one trait", "derived", "repeated columns"])
def test_chance_allows_for_columns_that_depend_on_each_other(kind):
    rng = np.random.default_rng(0)
    rows = dependent(kind, rng, 2000)
    copies = Copies(rows[:1500], rows[1500:])
    assert np.sum(copies.first != np.arange(2000)) > 200
    assert np.sum(copies.proven() != np.arange(2000)) <= 2
    sources = np.r_[:2000, :20]
    assert_array_equal(Copies(np.c_[rows, rng.normal(size=2000)][sources]).proven(), sources)


@pytest.mark.parametrize("width", [2, 5, 100])
def test_copies_among_measurements_alone_are_proven_beside_edited_rows(width):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1000, width))
    if width > 2:
        rows[900:920, 1:] = rows[920:940, 1:]
    sources = np.r_[:1000, :10]
    assert_array_equal(Copies(rows[sources]).proven(), sources)


def test_repeats_that_keep_to_their_samples_are_copies_even_in_one_column():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(100, 1)).repeat(5, axis=0)
    assert Copies(rows[:250], rows[250:]).keep_to_their_samples()
    assert not Copies(*np.split(rng.permutation(rows), 2)).keep_to_their_samples()
    assert not Copies(rows[:50], rows[250:]).keep_to_their_samples()


def test_the_report_lists_or_counts_every_copy_that_the_folds_respect():
    rng = np.random.default_rng(0)
    rows = people(rng, 600)
    found = audit.report(rows[np.r_[:500, :5]], test=rows[np.r_[500:600, 7]])
    assert found.duplicates.indices.tolist() == list(range(500, 505))
    assert 100 in found.test_overlap.indices
    rows = rng.integers(5, size=(300, 5))
    held_with_earlier = 300 - len(set(units_of(rows, np.zeros(300))))
    assert f"not listed: {held_with_earlier}." in str(audit.report(rows))


def test_a_repeated_id_is_a_serial_number_only_on_copies():
    ids, sizes = np.arange(50).repeat(2), np.random.default_rng(0).normal(size=100)
    for values, kind in (sizes[ids], "ignore"), (sizes, "number"):
        assert next(iter(describe_columns(pd.DataFrame({"id": ids, "size": values})))).kind == kind


@given(st.integers(0, 999), st.integers(1, 12))
def test_sparse_rows_have_the_units_of_their_dense_form_however_wide(seed, width):
    rng = np.random.default_rng(seed)
    rows = np.c_[rng.poisson(0.3, (301, width)), rng.integers(1, 3, 301)].astype(float)
    narrow, targets = sparse.csr_array(rows), rng.integers(2, size=301)
    wide = sparse.csr_array((narrow.data, narrow.indices, narrow.indptr), (301, 10**9))
    assert_array_equal(units_of(wide, targets), units_of(rows, targets))
