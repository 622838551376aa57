"""The graph behind `recall=`: when it is built, and that walks on it deliver the share."""

import copy
import gc
import os
import signal
import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import nnklearn
from nnklearn import Index, NearestNeighbors, _core
from nnklearn._search.index import state_of
from nnklearn._search.segments import building

N = 17_000  # This is just enough rows for a graph.


def made(count, width, seed):
    basis, rng = np.random.default_rng(0).normal(size=(12, width)), np.random.default_rng(seed)
    rows = rng.normal(size=(count, 12)) @ basis + rng.normal(size=(count, width)) / 4
    return rows.astype(np.float32)


X, Q = made(2 * N, 100, 1), made(900, 100, 2)


def built_in(index):
    return [segment.built for segment in state_of(index).segments.layout.segments]


def optimized(rows, **options):
    (index := Index(rows, **options)).optimize()
    assert built_in(index)[0].has_graphs
    return index


@pytest.fixture(scope="module")
def linked():
    return optimized(X[:N])


def assert_delivered(index, queries, k, recall, *, exactly=False, **options):
    """Only the queries after the audited ones count, and they come one at a time."""
    index.search(queries[:300], k, recall=recall, **options)
    found = [index.search(query[None], k, recall=recall, **options) for query in queries[300:]]
    distances, indices = (np.vstack(arrays) for arrays in zip(*found, strict=True))
    share = np.mean(distances <= index.search(queries[300:], k, **options).distances[:, -1:])
    assert share >= recall - 0.01
    assert share < 1 or exactly  # It did stop early.
    assert (np.diff(np.sort(indices)) > 0).all()
    return distances, indices


def wait_for_builds():
    for thread in threading.enumerate():
        if thread.name == "nnklearn build":
            thread.join()


@pytest.mark.parametrize(("k", "recall"), [(1, 0.9), (10, 0.95), (100, 0.9), (400, 0.9)])
def test_the_share_is_delivered_with_exact_distances(linked, k, recall):
    distances, indices = assert_delivered(linked, Q, k, recall, exactly=k == 1)
    for i in range(0, 600, 59):
        assert_allclose(distances[i], cdist(Q[[300 + i]], X[indices[i]])[0], rtol=1e-13)


@pytest.mark.parametrize(("metric", "width"), [("cosine", 40), ("inner_product", 200)])
def test_the_other_metrics_and_widths_get_the_share(metric, width):
    lengths = np.random.default_rng(0).lognormal(0, 0.2, (N, 1))
    index = optimized(made(N, width, 1) * lengths, metric=metric)
    assert_delivered(index, 3 * made(900, width, 2), 30, 0.9)


def test_a_batch_of_another_kind_gets_the_share_at_once(linked):
    linked.search(X[:2000] + 0.01, 20, recall=0.97)
    far = 4 * np.random.default_rng(3).normal(size=(2000, 100))
    found, exact = (linked.search(far, 20, recall=share).distances for share in (0.97, 1))
    assert np.mean(found <= exact[:, -1:]) >= 0.96


def test_own_rows_are_left_out_and_estimators_use_it(linked):
    distances, indices = NearestNeighbors(n_neighbors=8, recall=0.9).fit(linked).kneighbors()
    assert (indices != np.arange(N)[:, None]).all()
    assert 0.89 <= np.mean(distances <= linked.search(None, 8).distances[:, -1:]) < 1


@pytest.mark.parametrize("kept", [0.9, 0.3, 0.05, 0.001])
@pytest.mark.parametrize("is_away", [False, True])
def test_a_filter_of_any_share_keeps_the_recall(linked, kept, is_away):
    by = X[:N, 1] if is_away else np.random.default_rng(0).random(N)
    mask = by <= np.quantile(by, kept)
    _, indices = assert_delivered(linked, Q[:700], 10, 0.9, among=mask, exactly=True)
    assert mask[indices].all()


def test_identical_rows_and_far_clusters_leave_no_row_unreachable():
    rng, rows = np.random.default_rng(4), X[: N + 3000].copy()
    rows[:150] = rows[0]  # These are too few for the screens to hold them as one row.
    rows[150:3000] += 8 * rng.normal(size=(57, 100)).repeat(50, axis=0)
    index = optimized(rows)
    assert_delivered(index, rows[rng.integers(3000, size=800)], 70, 0.99, exactly=True)
    assert_delivered(index, np.tile(rows[0], (320, 1)), 140, 0.99, exactly=True)
    assert (index.search(rows, 1, recall=0.999).distances == 0).mean() >= 0.995


def test_changes_keep_the_recall_and_a_merge_keeps_the_graph():
    index = optimized(X[: N + 3000])
    index.add(X[N + 3000 : N + 5000])
    removed = np.arange(0, N, 10)
    index.remove(removed)
    assert not np.isin(assert_delivered(index, Q, 10, 0.9)[1], removed).any()
    index.add(X[N + 5000 :])
    state_of(index).segments.finish()
    assert [built.has_graphs for built in built_in(index)] == [True]
    _, indices = assert_delivered(index, Q, 10, 0.9)
    assert not np.isin(indices, removed).any()
    assert (indices >= N + 5000).mean() > 0.3


def share_found(index, queries, k, recall):
    """Return the share of the true neighbours that the queries find, one at a time."""
    found = np.vstack([index.search(query[None], k, recall=recall).distances for query in queries])
    return np.mean(found <= index.search(queries, k).distances[:, -1:])


@pytest.fixture
def jobs(monkeypatch):
    """The builds that have come due. None runs unless a test calls it."""
    due = []
    monkeypatch.setattr(building, "Worker", lambda job, *_, **__: due.append(job))
    return due


def with_a_small_segment(linked, jobs, n_added=3000):
    """Return a copy of the index with more rows, for which cells have been built."""
    (index := copy.copy(linked)).add(X[N : N + n_added])
    index.search(Q[:1], 3, recall=0.5)
    jobs.pop()()
    assert [built.has_probes for built in built_in(index)] == [True, True]
    return index


def test_the_share_holds_when_a_small_segment_gets_its_cells_after_the_audits(jobs):
    index = optimized(X[:N])
    index.add(X[N : N + 3000])
    index.search(Q[:300], 10, recall=0.9)  # The audits see an exact search of the new rows.
    jobs.pop()()
    assert 0.9 <= share_found(index, Q[300:], 10, 0.9) < 1


@pytest.mark.parametrize("n_added", [1200, 3000])
def test_the_share_holds_when_rows_are_added_after_the_audits(jobs, n_added):
    (index := optimized(X[:N])).search(Q[:300], 10, recall=0.95)
    index = with_a_small_segment(index, jobs, n_added)
    assert 0.95 <= share_found(index, Q[300:], 10, 0.95) < 1


def test_the_rows_of_a_small_segment_are_found_about_as_often_as_the_others(linked, jobs):
    index = with_a_small_segment(linked, jobs)
    _, found = assert_delivered(index, Q, 10, 0.9)
    exact = index.search(Q[300:], 10).indices
    was_found = (exact[:, :, None] == found[:, None]).any(axis=2)
    assert was_found[exact >= N].mean() >= 0.7


def test_the_share_holds_when_the_queries_move_among_the_newest_rows(linked, jobs):
    index = with_a_small_segment(linked, jobs)
    newest = X[N : N + 1200]
    for queries in Q, newest[:600], newest[600:] + made(600, 100, 7) / 2:
        assert share_found(index, queries, 1, 0.9) >= 0.89


@pytest.mark.parametrize(("k", "recall"), [(10, 0.5), (50, 0.8)])
def test_a_low_recall_does_not_start_the_audits_again_and_again(jobs, k, recall):
    (index := Index(X[:N])).search(X[:2000], 1, recall=0.5)
    index.search(Q[:300], k, recall=recall)
    # Audited queries get exact answers, so they would raise the share far above the one asked for.
    assert recall - 0.01 <= share_found(index, made(2000, 100, 3), k, recall) <= recall + 0.07


def test_walks_at_a_low_recall_do_not_start_the_audits_again_and_again(linked):
    queries = made(2300, 100, 3)
    linked.search(queries[:300], 100, recall=0.6)
    found = np.vstack([linked.search(q[None], 100, recall=0.6).indices for q in queries[300:]])
    # A walk this short all but never finds every neighbour, and an audited query always does.
    was_audited = (found == linked.search(queries[300:], 100).indices).all(axis=1)
    assert was_audited.mean() < 0.05


def test_a_merge_links_only_the_rows_that_need_it(linked):
    def reports(earlier):
        segment, shares = _core.Segment(_core.Space(X[:N], "minkowski", 2, "")), []
        segment.build_graphs(1, shares.append, earlier)
        return len(shares)

    earlier = building.core_index(state_of(linked).segments.layout)
    assert reports(earlier) <= 3 < reports(None)


def test_a_rough_graph_serves_a_search_of_all_rows_and_is_not_kept():
    rng = np.random.default_rng(5)  # With so little structure, the cells would read many rows.
    rows = (rng.normal(size=(N, 24)) @ rng.normal(size=(24, 64))).astype(np.float32)
    distances, _ = (index := Index(rows)).search(None, 10, recall=0.9)
    assert not built_in(index)[0].has_graphs
    assert 0.89 <= np.mean(distances[:2000] <= index.search(rows[:2000], 11).distances[:, -1:]) < 1


def test_threads_change_nothing(linked):
    caches = (built_in(index)[0].cache(1)[-2:] for index in (linked, optimized(X[:N], n_jobs=1)))
    assert_array_equal(*(np.concatenate(cache) for cache in caches))


def test_no_query_builds_and_a_short_job_gets_no_graph(jobs):
    index = Index(X[:N])
    (built,), exact = built_in(index), index.search(Q[:50], 10).indices
    found = [index.search(query[None], 10, recall=0.5).indices[0] for query in Q[:50]]
    assert_array_equal(found, exact)
    assert (len(jobs), built.has_probes) == (1, False)
    jobs.pop()()
    index.search(X, 1, recall=0.5)  # One call may be all that a job has.
    assert (len(jobs), built.has_probes) == (0, True)
    for _ in range(5):
        index.search(Q, 10, recall=0.9)
    assert (len(jobs), built.has_graphs) == (1, False)
    jobs.pop()()
    assert built.has_graphs


def test_queries_keep_the_recall_while_it_changes_over():
    index, shares = Index(X[:N]), []
    limits = index.search(Q, 10).distances[:, -1:]
    deadline, rounds_after = time.monotonic() + 60, 2
    while rounds_after and time.monotonic() < deadline:
        rounds_after -= built_in(index)[0].has_graphs
        shares.append(np.mean(index.search(Q, 10, recall=0.9).distances <= limits))
    assert rounds_after == 0
    assert min(shares) >= 0.89


def test_a_build_stops_once_its_index_is_gone(jobs):
    index = Index(X[:N])
    for _ in range(4):
        index.search(X[:2000], 1, recall=0.5)
    (built,) = built_in(index)
    del index
    gc.collect()
    jobs.pop()()
    assert not built.has_graphs


def test_a_loaded_index_builds_its_screens_behind_the_queries(tmp_path):
    Index(X[:3000]).save(tmp_path / "index")
    index = Index.load(tmp_path / "index")
    for query in Q[:12]:
        index.search(query[None], recall=0.9)
    wait_for_builds()
    assert built_in(index)[0].has_probes


def test_ctrl_c_stops_optimize_and_leaves_the_index_whole(capsys):
    index = Index(X[:N], n_jobs=1)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])
    try:
        timer.start()
        with pytest.raises(KeyboardInterrupt):
            index.optimize()
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, before)
    assert not built_in(index)[0].has_graphs
    index.optimize(n_jobs=os.cpu_count(), progress=True)
    assert built_in(index)[0].has_graphs
    assert f"{N}/{N}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("rows", "metric"),
    [(X[:0], "cosine"), (X[:600], "euclidean"), (X[:N, :3], "euclidean"), (X[:N], "manhattan")],
)
def test_optimize_builds_no_graph_where_none_pays(rows, metric):
    (index := Index(rows, metric=metric)).optimize()
    assert not any(built.has_graphs for built in built_in(index))
    with pytest.raises(ValueError, match="n_jobs"):
        index.optimize(n_jobs=0)


def test_dask_shards_get_their_graphs():
    da = pytest.importorskip("dask.array")
    index = nnklearn.distributed.Index(da.from_array(X, chunks=(N, -1)))
    index.optimize()
    shards = [built.shards[0].compute() for built in built_in(index)]
    assert [built_in(shard.index)[0].has_graphs for shard in shards] == [True, True]
    found, exact = (index.search(Q, 30, recall=share).distances for share in (0.9, 1))
    assert 0.89 <= np.mean(found <= exact[:, -1:]) < 1
