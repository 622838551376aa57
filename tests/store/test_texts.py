"""Searches by words, by words and vectors together, and by groups."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from store import reference

from nnklearn import Store


@pytest.fixture
def library(store):
    """More rows than the fusion's depth and the core's window, with common and rare words."""
    rng = np.random.default_rng(0)
    texts = [
        " ".join(f"w{n}" for n in rng.zipf(1.3, rng.integers(1, 30)) % 300) for _ in range(2500)
    ]
    X = rng.normal(size=(2500, 4))
    # One group holds all the rows near the origin.
    groups = np.where(np.linalg.norm(X, axis=1) < 2, -1, np.arange(2500) % 40).tolist()
    metadata = [{"group": group, "odd": i % 2 == 1} for i, group in enumerate(groups)]
    store.add(X, ids=range(2500), metadata=metadata, texts=texts)
    store.remove(range(0, 2500, 50))
    return {i: (X[i], metadata[i], texts[i]) for i in range(2500) if i % 50}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"where": {"odd": True}},
        {"group_by": "group"},
        {"group_by": "group", "max_distance": 2.1},
    ],
)
def test_every_ranking_is_the_references(store, library, options):
    queries = np.array([[0.1, 0, 0, 0]])
    for text, k in (None, 7), ("w1 w2 w250 w2", 7), ("w3 w17 w99", 260), ("absent", 3):
        reference.check_search(store, library, queries, k, text, **options)
        if text and "max_distance" not in options:
            reference.check_search(store, library, [None], k, text, **options)


def test_lagging_scores_need_a_recall_below_1_and_still_see_every_change(store, library):
    before = store.search(text="w1", recall=0.9)
    store.remove(before.ids[0][:1])
    store.add(np.zeros((1, 4)), ids=[9999], texts=["w1 " * 99])
    after = store.search(text="w1", recall=0.9)
    assert after.ids == [[9999, *before.ids[0][1:]]]
    assert after.scores[0][1] == before.scores[0][1]
    del library[before.ids[0][0]]
    reference.check_search(store, library | {9999: (np.zeros(4), {}, "w1 " * 99)}, [None], 5, "w1")


TEXTS = {
    "cafe": "Café RUNNING",
    "part": "valve XK-4711-B",
    "other": "valve B-4711-XK",
    "hindi": "हिन्दी भाषा",
    "japanese": "東京に行く。京都",
    "syntax": 'NEAR or not "text": a\0b',
    "none": None,
}


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("CAFE\u0301", ["cafe"]),
        ("runs", ["cafe"]),
        ("xk-4711-b", ["part", "other", "syntax"]),
        ("B/4711/XK", ["other", "part", "syntax"]),
        ("भाषा", ["hindi"]),
        ("भ", []),
        ("京都", ["japanese"]),
        ("東京", []),
        ("NOT cafe", ["cafe", "syntax"]),
        ('text:"caf*', ["syntax"]),
        ("NEAR(", ["syntax"]),
        ("a\0", ["syntax"]),
        ('"*^ -', []),
        ("", []),
    ],
)
def test_a_query_is_words_and_never_syntax(store, query, names):
    store.add(np.eye(7), ids=list(TEXTS), texts=TEXTS.values())
    found = store.search(text=query)
    assert (found.ids, found.texts) == ([names], [[TEXTS[name] for name in names]])


def test_beside_a_vector_function_words_count_only_if_they_are_all_or_acronyms(store):
    store.add(np.zeros((4, 1)), ids=range(4), texts=["tea", "who", "rain", "snow"])
    found = store.search(np.zeros((3, 1)), text=["Who rain", "WHO rain", "who"])
    matching = [
        np.array(ids)[scores > 0.5].tolist()
        for ids, scores in zip(found.ids, found.scores, strict=True)
    ]
    assert matching == [[2], [1, 2], [1]]
    assert store.search(text="who rain").ids == [[1, 2]]


def test_an_identifier_comes_first_however_far_its_row_is(tmp_path):
    X = np.random.default_rng(0).normal(size=(500, 8))
    with Store(tmp_path) as store:
        store.add(X, ids=range(500), texts=[f"part XK-{i}" for i in range(500)])
        assert store.search(-X[[7, 8]], 1, text=["XK-7", "xk-8"]).ids == [[7], [8]]


@pytest.mark.parametrize(
    "kind", [pd.Series, pl.Series, pa.array, iter, lambda texts: pd.array(texts, "string")]
)
def test_texts_may_come_as_a_column(store, kind):
    store.add(np.eye(2), ids=[0, 1], texts=kind(["tea", None]))
    assert store.get([0, 1]).texts == ["tea", None]
