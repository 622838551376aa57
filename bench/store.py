"""The store beside LanceDB, Chroma and sqlite-vec; its growth, a writer beside it, and its size."""

import contextlib
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
import inputs
import numpy as np
from harness import seconds
from inputs import few, sized
from results import row, table
from stores import Chroma, K, Lance, Ours, SqliteVec

import nnklearn

BATCH = 5000  # About the most that Chroma takes in a call.
SPANS = {"no filter": None, "90%": (0, 900), "50%": (0, 500), "5%": (0, 50), "0.1%": (0, 1)}
RECALL = 0.95
WRITING = (
    "rows added a second",
    "with merging and indexing",
    "open and answer",
    "one row: median",
    "mean",
)
LEARNING = sized(1500)  # Queries from which our search has learned how much work a recall takes.


def wordnet(folder):
    """Rows, their buckets, and other rows as queries."""
    Q, X = np.split(inputs.wordnet(folder), [min(10_000, 3 * sized(10_000))])
    return X, np.random.default_rng(1).integers(1000, size=len(X)), Q


def each_time(call, arguments, budget=np.inf):
    """The time and result of each call, until the budget is spent and there have been 20."""
    times, results = [], []
    for argument in arguments:
        start = time.perf_counter()
        results.append(call(argument))
        times.append(time.perf_counter() - start)
        if sum(times) > budget and len(times) >= 20:
            break
    return np.array(times), results


def load(kind, place, X, buckets):
    """Rows a second: until the last add has returned, and until all is merged and indexed."""
    store, start = kind(place), time.perf_counter()
    for first in range(0, len(X), BATCH):
        part = slice(first, min(first + BATCH, len(X)))
        store.add(range(part.start, part.stop), X[part], buckets[part])
    added = time.perf_counter()
    store.finish_loading()
    return [f"{len(X) / (end - start):,.0f}" for end in (added, time.perf_counter())]


def _load_wordnet(kind, place, folder):
    return load(kind, place, *wordnet(folder)[:2])


def _first_answer(kind, place, query):
    """In a fresh process, once the library has been imported and has opened another store."""
    with tempfile.TemporaryDirectory() as other:
        kind(other).close()
    start = time.perf_counter()
    store = kind(place)
    store.effort = kind.efforts[0]
    assert len(store.search(query, None)) == K
    return time.perf_counter() - start


def _nearest(X, buckets, Q, span):
    passing = np.flatnonzero((buckets >= span[0]) & (buckets < span[1]) if span else buckets >= 0)
    return passing[nnklearn.Index(X[passing], metric="cosine").search(Q, K).indices]


def _measure(store, Q, span, truth, budget):
    times, found = each_time(lambda query: store.search(query, span), Q, budget)
    recall = np.mean([np.isin(one, ids).mean() for ids, one in zip(found, truth, strict=False)])
    return np.median(times), recall


def _peer_queries(kind, place, folder):
    """For each filter: the quickest effort that reaches the recall, then timed on other queries."""
    (X, buckets, Q), store, cells = wordnet(folder), kind(place), []
    for span in few(SPANS.values()):
        truth, reaching = _nearest(X, buckets, Q[:400], span), {}
        for effort in kind.efforts if len(kind.efforts) > 1 else ():
            if reaching and effort is not None:  # More effort is slower, but no index may not be.
                continue
            store.set_effort(effort)
            took, recall = _measure(store, Q[:200], span, truth, 0.5)
            if recall >= RECALL:
                reaching[effort] = took
        store.set_effort(min(reaching, key=reaching.get) if reaching else kind.efforts[-1])
        cells.append(_measure(store, Q[200:400], span, truth[200:], 1))
    return cells


def _our_queries(place, folder):
    (X, buckets, Q), store, lines = wordnet(folder), Ours(place), []
    for span in few(SPANS.values()):
        truth, line = _nearest(X, buckets, Q[200:400], span), []
        for recall in 1.0, RECALL:
            store.set_effort(recall)
            each_time(
                lambda q, span=span: store.search(q, span), Q[-LEARNING if recall < 1 else -20 :]
            )
            line.append(_measure(store, Q[200:400], span, truth, 1))
        moved = [(Q[i], span and (span[0] + i, span[1] + i)) for i in range(1, 101)]
        store.set_effort(1.0)
        lines.append([*line, np.median(each_time(lambda one: store.search(*one), moved)[0])])
    return lines


_WRITERS = {}


def _add_singly(kind, place, first, rows):
    """The process keeps its store open from one turn to the next."""
    _WRITERS[place] = _WRITERS.get(place) or kind(place)
    add, bucket = _WRITERS[place].add, np.zeros(1, int)
    return each_time(lambda i: add([first + i], rows[i : i + 1], bucket), range(len(rows)))[0]


def single_rows(stores, rows):
    """The times of one-row writes. The stores take turns, as the time of a sync drifts."""
    processes, times = [harness.Process() for _ in stores], [[] for _ in stores]
    for turn, some in enumerate(np.array_split(rows, 15)):
        for process, (kind, place), kept in zip(processes, stores, times, strict=True):
            kept.append(process(_add_singly, kind, place, 10**7 + turn * len(rows), some))
    for process in processes:
        process.__exit__()
    return [np.concatenate(kept[5:]) for kept in times]  # A sync is slower while a log grows.


def peers(folder):
    kinds, Q = (Ours, Lance, Chroma, SqliteVec), wordnet(folder)[2]
    with tempfile.TemporaryDirectory() as root:
        places = [tempfile.mkdtemp(dir=root) for _ in kinds]
        stores = list(zip(kinds, places, strict=True))
        rates = [harness.alone(_load_wordnet, *store, folder) for store in stores]
        os.sync()
        openings = [harness.alone(_first_answer, *store, Q[0]) for store in stores]
        ours = harness.alone(_our_queries, places[0], folder)
        theirs = [harness.alone(_peer_queries, *store, folder) for store in stores[1:]]
        writes = single_rows(stores, Q[: sized(780)])

    table("WordNet, 107,659 rows of 384 columns: writing and opening", "store", *WRITING)
    for kind, rate, opening, times in zip(kinds, rates, openings, writes, strict=True):
        row(kind.name, *rate, *map(seconds, (opening, np.median(times), times.mean())))

    def cell(took, recall):
        return f"{seconds(took)} ({recall:.3f})"

    columns = "exact", f"recall={RECALL}", "exact, a new filter each time"
    table(
        "One query for 10 rows with their metadata: median time (recall)",
        "rows that pass",
        *(f"nnklearn, {column}" for column in columns),
        *(kind.name for kind in kinds[1:]),
        f"the quickest peer over recall={RECALL}",
        "LanceDB over a new filter",
    )
    for name, (exact, near, new), *others in zip(few(SPANS), ours, *theirs, strict=True):
        ratio = harness.speed_up(min(others)[0], near[0])
        new, gain = (seconds(new), harness.speed_up(others[0][0], new)) if SPANS[name] else ("", "")
        row(name, cell(*exact), cell(*near), new, *(cell(*one) for one in others), ratio, gain)


def growth(folder):
    """The million rows are mixtures of WordNet's. The files are in the system's cache."""
    X, _, Q = wordnet(folder)
    rng, rows = np.random.default_rng(0), np.empty((sized(10**6), 384), np.float32)
    for block in np.split(rows, 100):
        one, other = rng.integers(len(X), size=(2, len(block)))
        block[:] = X[one] + X[other] / 2
    buckets, sizes, cells = (
        rng.integers(1000, size=len(rows)),
        [sized(10**i) for i in (4, 5, 6)],
        [],
    )
    with tempfile.TemporaryDirectory() as root:
        stores = [(Ours, f"{root}/{size}") for size in sizes]
        for size, store in zip(sizes, stores, strict=True):
            rate = load(*store, rows[:size], buckets)
            opening = np.median([harness.alone(_first_answer, *store, Q[0]) for _ in range(3)])
            cells.append((f"{size:,}", *rate, seconds(opening)))
        os.sync()
        writes = single_rows(stores, Q[: sized(780)])
    table("Mixtures of WordNet's rows, 384 columns", "rows", *WRITING)
    for line, times in zip(cells, writes, strict=True):
        row(*line, seconds(np.median(times)), seconds(times.mean()))


def _write_for(place, rows, duration):
    """Replace one row after another, as fast as the disk allows. Returns the writes a second."""
    with nnklearn.Store(place) as store:
        end, count = time.perf_counter() + duration, 0
        while time.perf_counter() < end:
            new, record = rows[[count % len(rows)]], {"bucket": count % 1000}
            store.add(new, ids=[count], metadata=[record], replace=True)
            count += 1
    return count / duration


def serving(folder):
    X, buckets, Q = wordnet(folder)
    with tempfile.TemporaryDirectory() as place, harness.Process() as process:
        load(Ours, place, X, buckets)
        store, index = Ours(place), nnklearn.Index(X, metric="cosine")
        table("WordNet, one query: median time", "recall", "Index", "Store", "difference")
        for recall in 1.0, RECALL:
            store.set_effort(recall)
            calls = [
                lambda q, recall=recall: index.search(q[None], K, recall=recall),
                lambda q: store.search(q, None),
            ]
            for call in calls:
                each_time(call, Q[-LEARNING if recall < 1 else -20 :])
            turns = [
                [each_time(call, Q[i : i + 50])[0] for call in calls] for i in range(0, 500, 50)
            ]
            bare, stored = np.median(turns, axis=(0, 2))
            row(recall, seconds(bare), seconds(stored), f"{(stored - bare) * 1e3:.2f} ms")

        store.set_effort(1.0)
        columns = "the writer is", "writes a second", "median", "99th percentile", "over the quiet"
        table("Exact queries beside one that replaces rows singly", "rows that pass", *columns)
        writers = {"a process": process, "a thread": lambda call, *given: call(*given)}
        process(_write_for, place, Q[len(Q) // 2 :], 0.1)
        for name in few(["no filter", "5%"]):

            def percentiles(name=name):
                times = each_time(lambda q: store.search(q, SPANS[name]), Q, 3)[0]
                return np.percentile(times, [50, 99])

            quiet = percentiles()
            row(name, "absent", 0, *map(seconds, quiet), "")
            for kind, run in few(writers.items()):
                with ThreadPoolExecutor(1) as thread:
                    rate = thread.submit(run, _write_for, place, Q[len(Q) // 2 :], 3.2)
                    busy = percentiles()
                ratio = f"{busy[1] / quiet[1]:.1f}×"
                row(name, kind, f"{rate.result():.0f}", *map(seconds, busy), ratio)
        store.close()


def size(folder):
    X, buckets, _ = wordnet(folder)
    X, rng, shares = X[:20_000], np.random.default_rng(0), []

    def share():
        total = 0
        for file in Path(place).iterdir():
            with contextlib.suppress(FileNotFoundError):  # A merge has just replaced it.
                total += file.stat().st_size
        return total / X.nbytes

    with tempfile.TemporaryDirectory() as place:
        load(Ours, place, X, buckets)
        fresh = share()
        with nnklearn.Store(place) as store:
            for _ in few(range(10)):
                for ids in np.array_split(rng.permutation(len(X)), 20):
                    metadata = [{"bucket": one} for one in buckets[ids].tolist()]
                    store.add(X[ids], ids=ids, metadata=metadata, replace=True)
                    shares.append(share())
            store.compact()
            compacted = share()
    title = "20,000 rows, each replaced ten times, 5% at a time: the folder's size over the rows'"
    table(title, "at first", "at the end", "the most after any write", "compacted")
    row(*(f"{one:.2f}×" for one in (fresh, shares[-1], max(shares), compacted)))


if __name__ == "__main__":
    harness.run_parts(__doc__, peers, growth, serving, size)
