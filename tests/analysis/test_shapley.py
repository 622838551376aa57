"""Shapley values equal their definition over all subsets, and follow no order of the rows."""

import _thread
import itertools
import math
import signal
import threading
import time
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from nnklearn import Index, audit


def worth(distances, right, k):
    """Give the k votes to the nearest rows. Rows that tie share the votes that are left."""
    left, total = k, 0
    for distance in np.unique(distances):
        tied = right[distances == distance]
        total += min(left, len(tied)) * tied.mean()
        left -= min(left, len(tied))
    return total / k


def by_all_subsets(distances, y, y_valid, k):
    n = len(y)
    worths = {
        rows: np.mean(
            [
                worth(own[list(rows)], y[list(rows)] == label, k)
                for own, label in zip(distances, y_valid, strict=True)
            ]
        )
        for size in range(n + 1)
        for rows in itertools.combinations(range(n), size)
    }
    values = np.zeros(n)
    for rows, without in worths.items():
        for row in set(range(n)) - set(rows):
            gain = worths[tuple(sorted([*rows, row]))] - without
            values[row] += gain / (n * math.comb(n - 1, len(rows)))
    return values


def by_recursion(distances, y, y_valid, k):
    """Theorem 1 of Jia and others, which holds for at least k rows and no ties."""
    values, n = np.zeros(len(y)), len(y)
    for own, label in zip(distances, y_valid, strict=True):
        order = np.argsort(own)
        right = 1.0 * (y[order] == label)
        steps = (right[:-1] - right[1:]) / np.maximum(k, np.arange(1, n))
        values[order] += np.append(steps, right[-1] / n)[::-1].cumsum()[::-1]
    return values / len(y_valid)


def labelled(n_rows, width, levels=None, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.integers(levels, size=(n_rows, width)) if levels else rng.normal(size=(n_rows, width))
    return X, rng.integers(3, size=n_rows)


@given(st.integers(1, 7), st.integers(1, 9), st.sampled_from([1, 2, 3, None]), st.integers(0, 999))
def test_values_are_those_of_all_subsets_with_ties_and_with_fewer_rows_than_k(n, k, levels, seed):
    (X, y), (Q, truth) = labelled(n, 2, levels, seed), labelled(3, 2, levels, seed + 1)
    truth[0] = y[0]
    expected = by_all_subsets(cdist(Q, X), y, truth, k)
    found = audit.shapley_values(X, y, Q, truth, n_neighbors=k)
    np.testing.assert_allclose(found, expected, atol=1e-14)


@pytest.mark.parametrize(
    ("scale", "offset"), [(1, 0), (1e-100, 0), (1e100, 0), (1e-6, 1)], ids=lambda value: str(value)
)
def test_many_rows_follow_the_recursion_where_float32_cannot_order_them(scale, offset):
    (X, y), (Q, truth) = labelled(3000, 9), labelled(41, 9, seed=1)
    X, Q = X * scale, Q * scale + offset
    distances = cdist(Q, X)
    is_untied = (np.diff(np.sort(distances)) > 1e-14 * distances.max()).all(axis=1)
    assert is_untied.sum() > 5
    expected = by_recursion(distances[is_untied], y, truth[is_untied], 5)
    found = audit.shapley_values(X, y, Q[is_untied], truth[is_untied])
    np.testing.assert_allclose(found, expected, atol=1e-14)


def test_no_bit_depends_on_the_order_of_either_set_or_on_the_threads():
    (X, y), (Q, truth) = labelled(2000, 4, 3), labelled(90, 4, 3, seed=1)
    values, rng = audit.shapley_values(X, y, Q, truth), np.random.default_rng(0)
    rows, queries = rng.permutation(2000), rng.permutation(90)
    with threadpool_limits(1):
        shuffled = audit.shapley_values(X[rows], y[rows], Q[queries], truth[queries])
    assert np.array_equal(shuffled, values[rows])
    whole = [worth(own, y == label, 5) for own, label in zip(cdist(Q, X), truth, strict=True)]
    assert values.sum() == pytest.approx(np.mean(whole), abs=1e-12)


@pytest.mark.parametrize(
    "held",
    [np.uint8, np.float16, np.asfortranarray, np.ndarray.tolist, sparse.csc_matrix, pd.DataFrame],
)
def test_any_way_to_hold_the_rows_gives_the_same_values(held):
    (X, y), (Q, truth) = labelled(200, 5, 4), labelled(30, 5, 4, seed=1)
    expected, names = audit.shapley_values(1.0 * X, y, 1.0 * Q, truth), np.array(list("abc"))
    assert np.array_equal(audit.shapley_values(held(X), y, Q, truth), expected)
    found = audit.shapley_values(held(X), pd.Series(names[y]), held(Q), names[truth].tolist())
    assert np.array_equal(found, expected)


@pytest.mark.parametrize("metric", ["cosine", "manhattan", "inner_product"])
def test_an_index_brings_its_metric(metric):
    (X, y), (Q, truth) = labelled(300, 5), labelled(20, 5, seed=1)
    name = metric.replace("manhattan", "cityblock")
    distances = -Q @ X.T if metric == "inner_product" else cdist(Q, X, name)
    found = audit.shapley_values(Index(X, metric=metric), y, Q, truth)
    np.testing.assert_allclose(found, by_recursion(distances, y, truth, 5), atol=1e-14)


def test_several_outputs_are_averaged_and_an_unknown_label_is_never_right():
    (X, y), (Q, truth) = labelled(6, 2, 2), labelled(4, 2, 2, seed=1)
    truth[0] = 7
    ys, truths = pd.DataFrame({"a": y, "b": y[::-1]}), pd.DataFrame({"b": truth % 2, "a": truth})
    each = [by_all_subsets(cdist(Q, X), ys[c].to_numpy(), truths[c], 2) for c in "ab"]
    found = audit.shapley_values(X, ys, Q, truths, n_neighbors=2)
    np.testing.assert_allclose(found, np.mean(each, axis=0), atol=1e-14)


def test_flipped_labels_in_a_raw_frame_get_the_lowest_values():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"town": rng.choice(["Ayr", "Bath"], 900), "rent": rng.normal(size=900)})
    table.loc[::50, "rent"], y = np.nan, (table.town == "Ayr").to_numpy(copy=True)
    y[:15] ^= True
    values = audit.shapley_values(table[:300], y[:300], table[300:][["rent", "town"]], y[300:])
    assert set(values.argsort()[:15]) == set(range(15))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n_neighbors": 0}, "n_neighbors"),
        ({"y": [0.5, 1.5, 2.25]}, "Unknown label type"),
        ({"y": [0, 1]}, "3 rows and 2 targets"),
        ({"y_valid": ["0"]}, "No label in y_valid occurs in y"),
        ({"y_valid": [[0, 1]]}, "y_valid has 2"),
        ({"X_valid": [[0, 1]]}, "X_valid has 2 columns"),
        ({"X_valid": [[np.inf]]}, "X_valid contains infinity in row 0"),
        ({"X": [[0], [np.inf], [1]]}, "X contains infinity in row 1"),
    ],
)
def test_bad_input_is_named(change, message):
    good = {"X": [[0], [1], [2]], "y": [0, 1, 0], "X_valid": [[1]], "y_valid": [0]}
    with pytest.raises(ValueError, match=message):
        audit.shapley_values(**good | change)


def test_a_large_call_holds_no_matrix_and_stops_at_ctrl_c():
    # All the distances would take 320 GB, and minutes to sort.
    (X, y), timer = labelled(200_000, 2), threading.Timer(1, _thread.interrupt_main)
    start = time.perf_counter()
    # A process that was started in the background ignores Ctrl-C.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    tracemalloc.start()
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            audit.shapley_values(X, y, X, y)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, before)
        tracemalloc.stop()
    assert time.perf_counter() - start < 20
