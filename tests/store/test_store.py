import os
import pickle
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import numpy as np
import oracle
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import samples
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from nnklearn import Store

X, Q = (part.astype("f4") for part in samples.split("low rank", 1500, 7, 24))
TAGS = [{"tenant": f"t{i % 3}", "year": 2000 + i % 25} for i in range(len(X))]


def fill(store):
    """Two segments and some fresh rows."""
    for part in np.split(np.arange(len(X)), [1200, 1480]):
        store.add(X[part], ids=part, metadata=[TAGS[i] for i in part])
    return store


@pytest.mark.parametrize("metric", ["cosine", "euclidean", "manhattan", "inner_product", "hamming"])
def test_results_are_exact_with_and_without_a_filter(metric, tmp_path):
    with fill(Store(tmp_path, metric=metric)) as store:
        assert store.remove(range(0, 1500, 10)) == 150
        for where, passes in [
            (None, lambda i: True),
            ({"tenant": "t1", "year": {"$gte": 2020}}, lambda i: i % 3 == 1 and i % 25 >= 20),
        ]:
            kept = np.array([i for i in range(1500) if i % 10 and passes(i)])
            distances, places = oracle.neighbors(X[kept], Q, 9, metric)
            with Store(tmp_path) as reopened:
                for found in (one.search(Q, 9, where=where) for one in (store, reopened)):
                    assert found.ids == kept[places].tolist()
                    assert_array_equal(found.distances, distances)
                    assert found.metadata == [[TAGS[i] for i in line] for line in found.ids]


def test_a_filter_that_has_its_own_screens_stays_exact_through_changes(store):
    rows, queries = samples.split("low rank", 6000, 40, 24)
    store.add(rows, ids=range(6000), metadata=[{"tenant": i % 5} for i in range(6000)])
    kept = np.arange(0, 6000, 5)
    for _ in range(5):
        found = np.array(store.search(np.tile(queries, (9, 1)), 3, where={"tenant": 0}).ids)
        assert_array_equal(found[:40], kept[oracle.neighbors(rows[kept], queries, 3)[1]])
        moved, joining = np.unique(found[:, 0]), np.setdiff1d(np.arange(6000), kept)[:20]
        for ids, tenant in (moved, 1), (joining, 0):
            store.add(rows[ids], ids=ids, metadata=[{"tenant": tenant}] * len(ids), replace=True)
        kept = np.append(np.setdiff1d(kept, moved), joining)


def test_a_recall_is_met_under_a_filter(tmp_path):
    rows, queries = samples.split("low rank", 6000, 700, 32)
    with Store(tmp_path) as store:
        store.add(rows, ids=range(6000), metadata=pd.DataFrame({"odd": np.arange(6000) % 2 == 1}))
        exact, found = (
            np.array(store.search(queries, 10, where={"odd": True}, recall=share).ids)
            for share in (1, 0.9)
        )
    assert (found % 2 == 1).all()
    assert (exact[:, :, None] == found[:, None]).any(axis=2).mean() >= 0.89


def test_an_empty_store_and_no_queries(store):
    assert store.search(Q[:2]).ids == [[], []]
    assert store.search(Q[:2], diverse=True).metadata == [[], []]
    for nothing in [], np.array([]), np.empty((0, 24)):
        store.add(nothing, ids=[], metadata=[], texts=[])
    assert (len(store), store.remove([1]), store.get([]).metadata) == (0, 0, [])
    store.compact()
    store.add(X[:2], ids=[5, 6])
    assert store.search(Q[:0]) == ([], [], [], [], [])
    assert sorted(store.search(Q[:1], 10**12).ids[0]) == [5, 6]


@pytest.mark.parametrize("ids", [["", "é'\"", "a\0"], [2**100, -(2**63), 2**63], np.arange(3)])
def test_ids_of_any_kind(store, ids):
    store.add(X[:3], ids=ids)
    assert store.search(X[:3], 1).ids == [[one] for one in ids]
    assert [one in store for one in (ids[1], "1", None, 1.5, True)] == [True] + [False] * 4
    assert (store.remove([ids[0]]), len(store)) == (1, 2)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_metadata_come_back_as_plain_values(store, frame):
    given = {
        "text": ["a", None],
        "count": [1, 2**62],
        "share": [0.5, float("nan")],
        "flag": [True, False],
        "day": [date(2020, 2, 29), None],
        "time": [datetime(2020, 1, 1, 12, 0, 0, 5), None],
    }
    store.add(X[:2], ids=[0, 1], metadata=frame(given | {"price": [Decimal("9.90"), None]}))
    given |= {"share": [0.5, None], "price": [9.9, None]}
    expected = [{key: values[row] for key, values in given.items()} for row in range(2)]
    assert repr(store.get([0, 1]).metadata) == repr(expected)


def test_dates_are_compared_as_moments(store):
    noon = datetime(2020, 1, 1, 12, tzinfo=UTC)
    times = [
        noon.astimezone(timezone(timedelta(hours=9))),
        np.datetime64("2020-01-01T12:00"),
        pd.Timestamp("2020-01-01 07:00", tz="America/New_York"),
        np.datetime64("2020-01-01"),
        pd.NaT,
        pd.NA,
    ]
    store.add(X[:6], ids=range(6), metadata=[{"at": one} for one in times])
    for where, ids in [(noon, [0, 1, 2]), ({"$lt": noon}, [3]), (None, [4, 5])]:
        assert sorted(store.search(Q[:1], 9, where={"at": where}).ids[0]) == ids


def test_rows_belong_to_the_store_and_keep_their_values(store):
    rows = np.arange(600 * 4, dtype=np.uint8).reshape(600, 4)
    store.add(rows, ids=range(600))
    store.add(sparse.csr_array([[1.0, 0, 0, 2]]), ids=[600])
    expected, rows[:] = rows[[599, 3]], 0
    assert store.get([599]).rows.dtype == np.uint8
    store.add([[0.1, -1, 1e100, 0]], ids=[601])
    store.get([3]).rows[:] = 7
    store.compact()
    assert_array_equal(
        store.get([599, 3, 600, 601]).rows, [*expected, [1, 0, 0, 2], [0.1, -1, 1e100, 0]]
    )


def test_frames_are_matched_by_name(store):
    frame = pd.DataFrame(X[:9, :3], columns=list("abc"))
    store.add(frame[:5], ids=range(5))
    store.add(frame[5:][list("cab")], ids=range(5, 9))
    assert store.search(frame[list("bca")], 1).ids == [[i] for i in range(9)]
    with pytest.raises(ValueError, match="lacks 'a'"):
        store.search(frame.rename(columns={"a": "z"}))


@pytest.mark.parametrize("count", [2, 400])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": [np.nan] * 24}, "X contains NaN in row"),
        ({"ids": 0}, "The id 0 is already in the store"),
        ({"ids": 2000}, "2000 is repeated"),
        ({"ids": "a"}, "only integers or only strings"),
        ({"metadata": {"tags": [["a"]]}}, r"\['tags'\] is a list that holds a list"),
        ({"metadata": {"page": {"n": 1}}}, r"\['page'\] is a dict"),
        ({"texts": 7}, r"texts\[\d+\] is a int"),
        ({"texts": "\ud800"}, "texts has text that is not Unicode"),
        ({"metadata": {"n": 2**64}}, "beyond 64 bits"),
        ({"metadata": {"n": Decimal(1) / 3}}, "more digits"),
        ({"metadata": {"$or": 1}}, r"the key '\$or'"),
        ({"metadata": {1: 1}}, "the key 1"),
        ({"metadata": {"a": "\ud800"}}, "not Unicode"),
        ({"metadata": {"a": "x" * 2**20}}, "the limit is 1,048,576"),
        ({"metadata": "a"}, "not a dict"),
    ],
)
def test_one_bad_row_changes_nothing(store, count, change, message, tmp_path):
    store.add(X[:1], ids=[0])
    given = {"X": list(X[:count]), "ids": list(range(2000, 2000 + count)), "metadata": TAGS[:count]}
    given["texts"] = ["a"] * count
    for name, value in change.items():
        given[name][-1] = value
    with pytest.raises(ValueError, match=message):
        store.add(**given)
    assert store.search(Q[:1]).ids == [[0]]
    assert not list(tmp_path.glob("*/segment*"))


def nested(depth):
    return {"year": 1} if depth == 1 else {"$or": [nested(depth - 1)]}


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"year": {"$like": 1}}, r"unknown operator '\$like'"),
        ({"$nor": [{"year": 1}]}, r"the operator '\$nor'"),
        ({"$not": {}}, "at least one key"),
        ({"tenant": {"$prefix": 1}}, "needs a string"),
        ({"year": {"$in": 2000}}, "needs a list"),
        ({"tenant": {"$in": "t1"}}, "needs a list"),
        ({"year": [2000]}, r"use \$in"),
        ({"year": {"$gt": float("nan")}}, "None or NaN"),
        ({"year": {}}, "no operator"),
        ({"year": object()}, "is a object"),
        ({"tenant": "\ud800"}, "surrogate"),
        ({"$and": []}, "at least one filter"),
        ({"$or": [{}]}, "at least one key"),
        ("year > 1", "needs a dict"),
        (nested(33), "a depth of 32"),
        ({"$or": [{"year": 1}] * 1001}, "1,000 comparisons"),
        ({"year": {"$in": range(10**12)}}, "100,000 values"),
    ],
)
def test_a_bad_filter_is_named(store, where, message):
    store.add(X[:9], ids=range(9), metadata=TAGS[:9])
    for call in (lambda: store.search(Q, where=where), lambda: store.remove(where=where)):
        with pytest.raises(ValueError, match=message):
            call()
    assert len(store) == 9


@pytest.mark.parametrize(
    ("where", "n_passing", "message"),
    [
        ({"tenat": {"$ne": "t1"}}, 9, "the key 'tenat', which no row"),
        ({"$not": {"x' OR 1 --": 1}}, 9, "which no row"),
        ({"tenat": None}, 9, "which no row"),
        ({"year": "2000"}, 0, "with a string, but its values are numbers"),
        ({"year": {"$gt": "2000"}}, 0, "with a string, but its values are numbers"),
        ({"year": {"$ne": "2000"}}, 9, "with a string, but its values are numbers"),
        ({"tenant": {"$nin": [1, None]}}, 9, "with a number, but its values are strings"),
    ],
)
def test_only_remove_refuses_a_likely_slip(store, where, n_passing, message):
    store.add(X[:9], ids=range(9), metadata=TAGS[:9])
    assert len(store.search(Q[:1], 99, where=where).ids[0]) == store.count(where) == n_passing
    with pytest.raises(ValueError, match=message):
        store.remove(where=where)
    assert (store.remove(where={"tenat": "t1"}), len(store)) == (0, 9)


@pytest.mark.parametrize(
    "metadata",
    [
        pd.DataFrame({"stars": np.float32([4.7, 3.1])}),
        pd.DataFrame({"stars": np.float16([4.7, 3.1])}),
        pd.DataFrame({"stars": pd.array([4.7, None], "Float32")}),
        pd.DataFrame({"stars": pd.array([4.7, None], "float32[pyarrow]")}),
        pd.DataFrame({"stars": [np.float32([4.7]), np.float32([])]}),
        pl.DataFrame({"stars": pl.Series([4.7, None], dtype=pl.Float32)}),
        pl.DataFrame({"stars": pl.Series([[4.7], []], dtype=pl.List(pl.Float32))}),
        pa.table({"stars": pa.array([4.7, None], pa.float32())}),
        [{"stars": np.float32(4.7)}, {}],
    ],
)
def test_a_narrow_float_is_the_number_that_it_shows(store, metadata):
    store.add(X[:2], ids=[0, 1], metadata=metadata)
    assert store.get([0]).metadata[0]["stars"] in (4.7, [4.7])
    for value in 4.7, np.float32(4.7):
        counts = [store.count({"stars": {name: value}}) for name in ("$eq", "$gte", "$gt")]
        assert counts == [1, 1, 0]


def test_a_float32_in_a_filter_also_finds_its_exact_value(store):
    store.add(X[:1], ids=[0], metadata=[{"stars": float(np.float32(4.7))}])
    names = "$eq", "$gte", "$lte", "$gt", "$lt"
    assert [store.count({"stars": {name: np.float32(4.7)}}) for name in names] == [1, 1, 1, 0, 0]


def test_paths_uuids_times_and_collections_are_taken(store):
    name, path = UUID(int=7), Path("notes", "a.txt")
    given = {"by": name, "path": path, "at": time(9, 30), "set": {2, 1}, "pair": (path, None)}
    store.add(X[:2], ids=[name, path], metadata=[given, {"at": time(9, 45, tzinfo=UTC)}])
    kept = given | {"by": str(name), "path": str(path), "set": [1, 2], "pair": [str(path), None]}
    assert store.get([name]).metadata == [kept]
    assert [store.count({key: given[key]}) for key in ("by", "path", "at")] == [1, 1, 1]
    assert (
        store.count({"at": {"$gt": time(9, 30)}}) == store.count({"path": {"$prefix": "no"}}) == 1
    )
    assert (store.remove({path}), name in store) == (1, True)


def test_broad_filters_stay_right_while_values_drift_and_change(store):
    """These are answered from a sketch of the key, which the model's few rows barely need."""
    rng, values = np.random.default_rng(0), {}
    for turn in range(8):
        ids = rng.choice(9000, 150 if turn else 5000, replace=False).tolist()
        new = [[int(rng.integers(500 + 900 * turn)), 7, f"s{i}", None][i % 4] for i in ids]
        if turn % 2:
            ids = list(values)[:150]
            store.update(ids, metadata=[{"v": value} for value in new])
        else:
            metadata = [{"v": value} if value is not None else {} for value in new]
            store.add(np.zeros((len(ids), 1)), ids=ids, metadata=metadata, replace=True)
        values.update(zip(ids, new, strict=True))
        for low, high in np.sort(rng.integers(-9, 700, (12, 2))).tolist():
            for where, passes in [
                ({"$gt": low, "$lte": high}, lambda v: type(v) is int and low < v <= high),  # noqa: B023
                ({"$in": [7, low, None]}, lambda v: v in (7, low, None)),  # noqa: B023
                ({"$prefix": f"s{low % 9}"}, lambda v: str(v).startswith(f"s{low % 9}")),  # noqa: B023
            ]:
                found = {name for batch in store.scan({"v": where}) for name in batch.ids}
                assert found == {name for name, value in values.items() if passes(value)}
    assert store._runner.committed.memory().masks._sketches.get("v")


def test_filters_at_the_limits_work(store):
    fill(store)
    assert store.search(Q[:1], where=nested(32)).ids == [[]]
    bounds = [{"year": {"$gt": 1995 + i % 9, "$lte": 2004 + i}} for i in range(500)]
    assert set(store.search(Q[:1], 99, where={"$and": bounds}).ids[0]) == set(range(4, 1500, 25))
    assert store.remove(range(50), where={"year": {"$in": range(2024, 5000)}}) == 2
    assert store.remove(where={"$or": [{"year": i} for i in range(1001, 2001)]}) == 60


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda store: store.remove(), "needs ids or where"),
        (lambda store: store.remove(where={}), "at least one key"),
        (lambda store: store.remove(["0"]), "ids are integers"),
        (lambda store: store.remove([True, False]), "not booleans"),
        (lambda store: store.remove([0, 1, 1, 0]), "may be a mask"),
        (lambda store: store.remove([0, 2, 2]), "2 is repeated"),
        (lambda store: store.add(X[:1], ids=["a"]), "ids are integers"),
        (lambda store: store.add(X[:1, :3], ids=[7]), "3 columns"),
        (lambda store: store.add(X[:2], ids=[7, 8], metadata=[{}]), "1 entries for 2 rows"),
        (lambda store: store.add(X[:1], ids=[7], metadata={"a": 1}), "a dict for each row"),
        (lambda store: store.get([0, 7]), "The id 7 is not in the store"),
        (lambda store: store.search(Q * np.inf), "Q contains infinity"),
        (lambda store: store.search(Q, 0), "n_neighbors"),
        (lambda store: store.search(), "needs Q, text or both"),
        (lambda store: store.search(Q, text="tea"), "1 strings for 7 queries"),
        (lambda store: store.search(text=["tea", None]), r"text\[1\] is missing"),
        (lambda store: store.search(text="a " * 10_001), "the limit is 10,000"),
        (lambda store: store.search(text="tea", max_distance=1), "need Q"),
        (lambda store: store.search(Q, max_distance=-1), "max_distance"),
        (lambda store: store.search(Q, group_by=["a"]), "group_by has the key"),
        (lambda store: store.add(X[:2], ids=[7, 8], texts="ab"), "1 entries for 2 rows"),
        (lambda store: store.update([0, 7], metadata=[{}, {}]), "The id 7 is not in the store"),
        (lambda store: store.update([0, 0], metadata=[{}, {}]), "0 is repeated"),
        (lambda store: store.update([0], metadata={"a": 1}), "a dict for each row"),
        (lambda store: store.scan(batch_size=0), "batch_size"),
        (lambda store: store.search(Q, recall=0), "recall"),
        (lambda store: store.close() or len(store), "is closed"),
    ],
)
def test_other_bad_input_is_named(store, call, message):
    store.add(X[:2], ids=[0, 1])
    with pytest.raises(ValueError, match=message):
        call(store)


def test_opening(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "a b#%/new" if os.name == "nt" else "a b?#%/new"  # Windows allows no question mark.
    with Store(name) as store:
        monkeypatch.chdir("/")
        store.add(X[:300], ids=range(300))
        with pickle.loads(pickle.dumps(store)) as other:
            assert (len(other), other.metric) == (300, "cosine")
    with pytest.raises(ValueError, match="has the metric 'cosine', and not 'euclidean'"):
        Store(tmp_path / name, metric="euclidean")
    with pytest.raises(ValueError, match="metric"):
        Store(tmp_path / "other", metric="dot")
    assert not (tmp_path / "other").exists()
    (tmp_path / "file").touch()
    with pytest.raises(FileExistsError, match="file"):
        Store(tmp_path / "file")


@pytest.mark.parametrize(("metric", "kernel"), [("cosine", "cosine"), ("euclidean", "gaussian")])
def test_a_diverse_search_gives_the_polytope(metric, kernel, tmp_path):
    with fill(Store(tmp_path, metric=metric)) as store:
        found = store.search(Q, 12, where={"tenant": "t0"}, diverse=True)
    places, weights = oracle.polytopes(X[::3], Q, 12, kernel)
    for ids, distances, rows, shares, query in zip(*found[:2], places, weights, Q, strict=True):
        assert ids == (3 * rows[np.argsort(-shares)][: np.sum(shares > 1e-9)]).tolist()
        assert_allclose(distances, oracle.distances([query], X[ids], metric)[0])


def test_a_diverse_search_gives_one_of_any_copies(tmp_path):
    with Store(tmp_path / "a") as store:
        store.add([[2, 1], [2, 1], [4, 2], [1, 3], [4, 1]], ids=list("abcde"))
        assert store.search([[1, 1]], diverse=True).ids == [["a", "d"]]
        found = store.search([[2, 1]], diverse=True)  # The query is a row, and has two copies.
        assert found.ids == [["a", "e", "d"]]
        assert found.scores[0][0] == 1 == pytest.approx(found.scores[0][1:].sum())
    with Store(tmp_path / "b", metric="hamming") as store, pytest.raises(ValueError, match="div"):
        store.search([[1, 1]], diverse=True)
