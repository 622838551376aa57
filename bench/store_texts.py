"""Searching a store by words and vectors together, beside LanceDB's hybrid search."""

import gzip
import json
import shutil
import tempfile
from functools import partial

import harness
import inputs
import numpy as np
from harness import seconds
from inputs import few, sized
from results import note, row, table
from store import BATCH, RECALL, each_time
from stores import K

import nnklearn

COLLECTIONS = {"cranfield": "Cranfield, on which both were chosen", "cisi": "CISI"}
N_COLD, N_WARMING, N_TIMED = sized(100), sized(1000), sized(300)
PROBES = [8, 16, 32, 64, 128, 256, 512]


def _made_up(count, seed):
    """Texts and vectors for a toy run."""
    rng = np.random.default_rng(seed)
    texts = [" ".join(f"w{n}" for n in line) for line in rng.zipf(1.5, (count, 6))]
    return texts, rng.normal(size=(count, 16)).astype(np.float32)


def _collection(folder, name):
    """The documents and the judged queries, each as texts and vectors, and what is relevant."""
    if inputs.TOY:
        return _made_up(200, 0), _made_up(9, 1), [{i} for i in range(9)]
    from diverse import embed

    file = json.loads(gzip.decompress((folder / f"{name}.json.gz").read_bytes()))
    places = {key: place for place, key in enumerate(file["documents"])}
    judged = {key: {places[i] for i in ids if i in places} for key, ids in file["relevant"].items()}
    judged = {key: relevant for key, relevant in judged.items() if relevant}
    texts = list(file["documents"].values()), [file["queries"][key] for key in judged]
    if not (kept := inputs.CACHE / f"{name}.npz").exists():
        np.savez(kept, *map(embed, texts))
    documents, queries = zip(texts, np.load(kept).values(), strict=True)
    return documents, queries, list(judged.values())


def _sentences(folder, name, count):
    if inputs.TOY:
        return _made_up(sized(count), len(name))
    texts = (folder / f"{name}.txt").read_text("utf-8").split("\n")[:count]
    return texts, np.load(folder / f"{name}.npy", mmap_mode="r")[:count].astype(np.float32)


def _load_ours(place, texts, X):
    with nnklearn.Store(place) as store:
        for first in range(0, len(X), BATCH):
            part = slice(first, first + BATCH)
            store.add(X[part], ids=range(len(X))[part], texts=texts[part])
        store.optimize()  # LanceDB is given its finished index too.


def _load_lance(place, texts, X, *, cells):
    """Its index of words stems them and drops English stop words, as it does by default."""
    import lancedb
    import pyarrow as pa
    from lancedb.index import FTS, IvfSq

    vectors = pa.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1])
    data = pa.table({"id": np.arange(len(X)), "vector": vectors, "text": texts})
    rows = lancedb.connect(place).create_table("rows", data)
    rows.create_index("text", config=FTS())
    if cells:
        rows.create_index("vector", config=IvfSq("cosine", int(len(X) ** 0.5)))
    return rows


def _hybrid(rows, text, vector, *, depth=K, probes=None, fusion=None):
    # LanceDB reads quotation marks as its syntax.
    asked = rows.search(query_type="hybrid").vector(vector).text(text.replace('"', " "))
    asked = asked.distance_type("cosine").limit(depth).select(["id", "text"])
    asked = asked.nprobes(probes) if probes else asked
    return (asked.rerank(fusion) if fusion else asked).to_arrow()["id"].to_pylist()[:K]


def _ndcg(rankings, relevant):
    """Each query's normalised discounted cumulative gain over its first ten rows."""
    gains = 1 / np.log2(np.arange(2, K + 2))
    return np.array(
        [
            gains[: len(found)] @ np.isin(found, list(wanted)) / gains[: len(wanted)].sum()
            for found, wanted in zip(rankings, relevant, strict=True)
        ]
    )


def quality(folder):
    from lancedb.rerankers import LinearCombinationReranker, MRRReranker, RRFReranker

    fusions = {"reciprocal ranks": RRFReranker(), "mean reciprocal rank": MRRReranker()}
    fusions |= {f"linear, {w} on vectors": LinearCombinationReranker(w) for w in (0.3, 0.5, 0.7)}
    settings = [(name, depth) for name in few(fusions) for depth in (K, 100)]
    columns = "vectors", "words", "both", "LanceDB, by default", "LanceDB, tuned", "both less tuned"
    table("nDCG@10, with all-MiniLM-L6-v2's vectors", "collection", *columns)
    for name, title in COLLECTIONS.items():
        documents, (words, Q), relevant = _collection(folder, name)
        with tempfile.TemporaryDirectory() as root:
            _load_ours(f"{root}/ours", *documents)
            with nnklearn.Store(f"{root}/ours") as store:
                searches = (Q, None), (None, words), (Q, words)
                ours = [_ndcg(store.search(q, K, text=t).ids, relevant) for q, t in searches]
            rows, theirs = _load_lance(f"{root}/lance", *documents, cells=False), {}
            for fusion, depth in settings:
                search = partial(_hybrid, rows, depth=depth, fusion=fusions[fusion])
                theirs[fusion, depth] = _ndcg(map(search, words, Q), relevant)
        best = max(theirs, key=lambda setting: theirs[setting].mean())
        if len(settings) > 2:  # The later collection gets only the default and this choice.
            settings = [settings[0], best]
        tuned = theirs[settings[-1]]
        lead = ours[-1] - tuned
        error = lead.std(ddof=1) / len(lead) ** 0.5
        means = (f"{scores.mean():.3f}" for scores in (*ours, theirs[settings[0]], tuned))
        row(title, *means, f"{lead.mean():+.3f} ± {error:.3f}")
    note(
        f"LanceDB's best on Cranfield: {settings[-1][0]}, over {settings[-1][1]} rows of each half."
    )


def built(folder, count):
    """The two stores of so many sentences. They are kept, as a million take minutes to index."""
    root = inputs.CACHE / "texts" / str(sized(count))
    if not (root / "whole").exists():
        shutil.rmtree(root, ignore_errors=True)
        sentences = _sentences(folder, "million", count)
        _load_ours(root / "ours", *sentences)
        _load_lance(root / "lance", *sentences, cells=True)
        (root / "whole").touch()
    return root


def _medians(search, queries):
    """Of the first queries after opening, and of others once many have come."""
    times = each_time(lambda query: search(*query), queries)[0]
    return np.median(times[:N_COLD]), np.median(times[-N_TIMED:])


def _our_times(root, words, Q, recall):
    with nnklearn.Store(root / "ours") as store:
        queries = zip(words, Q, strict=True)
        return _medians(lambda text, q: store.search(q[None], K, text=text, recall=recall), queries)


def _lance_times(root, words, Q, truth):
    """It gets the fewest probes with which its search by vectors alone reaches the recall."""
    import lancedb

    rows = lancedb.connect(root / "lance").open_table("rows")
    for probes in PROBES:
        asked = (rows.search(q).distance_type("cosine").nprobes(probes).limit(K) for q in Q)
        found = (query.select(["id", "_distance"]).to_arrow()["id"] for query in asked)
        pairs = zip(truth, found, strict=False)
        if (recall := np.mean([np.isin(ids, own).mean() for ids, own in pairs])) >= RECALL:
            break
    # Its times settle within far fewer queries than ours do.
    chosen = [*range(N_COLD), *range(-N_TIMED, 0)]
    return _medians(
        partial(_hybrid, rows, probes=probes), [(words[i], Q[i]) for i in chosen]
    ), recall


def speed(folder):
    ours = "nnklearn, exact", f"nnklearn, recall={RECALL}"
    columns = *ours, "LanceDB", "its recall", "LanceDB over exact", f"over recall={RECALL}"
    title = "One fused query for 10 rows with their texts: median time (of the first 100 queries)"
    table(title, "texts", "queries", *columns)
    for count in few([100_000, 1_000_000]):
        root = built(folder, count)
        for name, kind in few({"like": "sentences", "short": "one or two words"}.items()):
            words, Q = _sentences(folder, name, N_WARMING + N_TIMED)
            with nnklearn.Store(root / "ours") as store:
                truth = store.search(Q[:N_COLD], K).ids
            exact, near = (
                harness.alone(_our_times, root, words, Q, share) for share in (1, RECALL)
            )
            theirs, recall = harness.alone(_lance_times, root, words, Q, truth)
            cells = (f"{seconds(warm)} ({seconds(cold)})" for cold, warm in (exact, near, theirs))
            gains = (harness.speed_up(theirs[1], times[1]) for times in (exact, near))
            row(f"{count:,}", kind, *cells, f"{recall:.3f}", *gains)


if __name__ == "__main__":
    harness.run_parts(__doc__, quality, speed)
