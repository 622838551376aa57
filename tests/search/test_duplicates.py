import numpy as np
import oracle
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from nnklearn import Index, find_duplicates


def lowest_linked(X, radius, metric):
    linked = (oracle.distances(X, X, metric) <= radius) | (X[:, None] == X).all(axis=2)
    labels = connected_components(linked)[1]
    return (labels[:, None] == labels).argmax(axis=1)


@given(
    metric=st.sampled_from(["euclidean", "cosine", "manhattan", "hamming", "jaccard", "haversine"]),
    radius=st.sampled_from([0, 0.03, 0.3, 1.001, np.inf]),
    count=st.integers(1, 60),
    hold=st.sampled_from([np.asarray, sparse.csr_array]),
    seed=st.integers(0, 99),
)
def test_groups_are_the_components_of_the_radius_graph(metric, radius, count, hold, seed):
    rng = np.random.default_rng(seed)
    shape = count, 2 if metric == "haversine" else 4
    X = rng.integers(0, 3, shape) * rng.choice([-1.0, 1.0], shape)  # With zeros of both signs.
    found = find_duplicates(hold(X), radius=radius, metric=metric)
    assert_array_equal(found, lowest_linked(X, radius, metric))


def test_large_balls_are_joined_without_listing_their_pairs(monkeypatch):
    from nnklearn._search.searcher import Searcher

    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 2)) * rng.choice([0.01, 0.01, 0.01, 4], (1500, 1))
    X[:, 0] += rng.choice([0, 0.51, 3], 1500)
    within, listed = Searcher.within, []

    def counting(*arguments):
        found = within(*arguments)
        listed.extend(len(one.indices) for one in found)
        return found

    monkeypatch.setattr(Searcher, "within", counting)
    assert_array_equal(find_duplicates(X, radius=0.5), lowest_linked(X, 0.5, "euclidean"))
    assert sum(listed) < (oracle.distances(X, X) <= 0.5).sum() / 10


@pytest.mark.parametrize("options", [{}, {"radius": 0.1}, {"metric": "cosine"}])
def test_a_million_copies_of_one_row(options):
    X = np.ones((1_000_000, 3), np.float32)
    X[7] = 1, 2, 3
    assert_array_equal(np.flatnonzero(find_duplicates(X, **options)), [7])


def test_an_index_gives_row_numbers():
    index = Index([[1], [2], [1], [1], [2]])
    index.remove(0)
    assert find_duplicates(index).tolist() == [1, 2, 2, 1]
    assert find_duplicates(np.empty((0, 3))).shape == (0,)
    with pytest.raises(ValueError, match="needs the metric 'cosine'"):
        find_duplicates(index, metric="cosine")
    with pytest.raises(ValueError, match="needs a distance"):
        find_duplicates([[1]], metric="inner_product")
    with pytest.raises(ValueError, match="infinity in row 2"):
        find_duplicates([[1], [1], [np.inf]], radius=1)


def test_a_frames_rows_are_equal_by_their_values():
    names = [f"name{n}" for n in range(20)]
    X = pd.DataFrame({"id": range(23), "who": [*names, "NAME0 ", "name1", "name2"], "paid": "$5"})
    X.loc[[1, 21], "paid"], X.loc[20, "paid"], X.loc[22, "paid"] = None, "5.00", "$5.01"
    assert find_duplicates(X).tolist() == [*range(20), 0, 1, 22]
    assert find_duplicates(X, columns={"who": "ignore"}).tolist() == [0, 1, *[0] * 19, 1, 22]
    assert find_duplicates([[1, np.nan], [2, np.nan], [1, np.nan]]).tolist() == [0, 1, 0]
    near = pd.DataFrame({"size": [1000, 1001, 1000, 5000, 9000], "town": list("aabaa")})
    assert find_duplicates(near, radius=0.01).tolist() == [0, 0, 2, 3, 4]
