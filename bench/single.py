"""`recall=` beside the approximate libraries: one query at a time, and a batch, on one thread.

Each peer gets the quickest of its settings that reaches the recall on the very queries that are
timed. We get no such look: the index sees 300 other queries first, and the time of those that it
goes on auditing is counted. Recall is counted against SciPy's float64 distances.
"""

import bisect
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import harness
import inputs
import numpy as np
from ann_peers import GRAPH_PEERS, PEERS
from harness import Process, run_parts, seconds, speed_up, timed
from inputs import few, sized
from results import headline, note, plot, row, table
from searchers import share_found, true_limits

K, RECALLS = 10, (0.95, 0.99)
FIRST, TIMED, IN_BATCH, CHECKED = map(sized, (300, 2000, 6000, 1000))
LARGE_GRAPH = "faiss HNSW"  # Each graph of a larger set takes many minutes, so only one is built.


def data(name, folder):
    """Rows and queries. The search was tuned with other queries, and never on whitened words."""
    if name == "million":
        X, _, Q, _ = inputs.shifted_fashion(folder, components=64)
        return X.astype(np.float32), Q[: FIRST + IN_BATCH].astype(np.float32)
    if name == "wordnet":
        rows, count = inputs.wordnet(folder), sized(107_659)
    else:
        rows, count = inputs.word_vectors(folder, name == "whitened"), sized(343_000)
    return rows[:count].copy(), rows[count:][: FIRST + IN_BATCH].copy()


def one_by_one(search, Q):
    """Each call's time, and what it returned."""
    times, found = [], []
    for query in np.split(Q, len(Q)):
        start = time.perf_counter()
        result = search(query)
        times.append(time.perf_counter() - start)
        found.append(result)
    return np.array(times), found


def measure_ours(X, Q, recall_of, recalls=RECALLS):
    """(seconds to build and answer the first queries, results by recall, bytes beside the rows)."""
    import nnklearn

    results = []
    for recall in recalls:
        index, before, start = None, harness.memory("RssAnon"), time.perf_counter()
        index = nnklearn.Index(X, n_jobs=1)
        search = partial(index.search, n_neighbors=K, recall=recall)
        one_by_one(search, Q[:FIRST])
        if not results:
            started = time.perf_counter() - start
            nnklearn._core.trim_heap()
            beside = (harness.memory("RssAnon") - before) * 1e6 - X.nbytes
        times, found = one_by_one(
            lambda one, i=index, r=recall: i.search(one, K, recall=r), Q[FIRST:][:TIMED]
        )
        reached = recall_of(np.vstack([one.indices for one in found]))
        batch, together = timed(partial(search, Q[FIRST:]), most=2)
        results.append((f"recall={recall}", reached, times, batch, recall_of(together.indices)))
    return started, results, beside


def measure_peer(tool, name, X, Q, recall_of, recalls=RECALLS):
    peer, Q, results = PEERS[tool](X, name), Q[FIRST:], []

    @cache
    def reached(ladder, step):
        search = peer.prepare(peer.ladders[ladder][step], K, 1)
        return recall_of(peer.rows_in(search(Q[:CHECKED])))

    def first_to_reach(ladder, recall):
        """In strides of about a factor of two, and then by bisection."""
        last = len(peer.ladders[ladder]) - 1
        for step in [*range(0, last, 7), last]:
            if reached(ladder, step) >= recall:
                key = partial(reached, ladder)
                return bisect.bisect_left(range(step), recall, max(step - 6, 0), key=key)
            if step >= 14 and reached(ladder, step) - reached(ladder, step - 7) < 0.0005:
                return None  # It has levelled off.
        return None

    for recall in recalls:
        tried = []
        for ladder, settings in enumerate(peer.ladders):
            if (step := first_to_reach(ladder, recall)) is not None:
                times, _ = one_by_one(peer.prepare(settings[step], K, 1), Q[:300])
                tried.append((np.median(times), ladder, step))
                if tried[-1] > min(tried):
                    break
        if not tried:
            results.append(None)
            continue
        _, ladder, step = min(tried)
        search = peer.prepare(setting := peer.ladders[ladder][step], K, 1)
        times = min((one_by_one(search, Q[:TIMED])[0] for _ in range(2)), key=np.mean)
        batch = timed(partial(search, Q), most=2)[0]
        named = ", ".join(f"{key}={value}" for key, value in setting.items())
        results.append((named, reached(ladder, step), times, batch, reached(ladder, step)))
    return peer.build_seconds, results


def _micro(value):
    return f"{value * 1e6:,.0f}"


def race(name, title, folder):
    X, Q = data(name, folder)
    asked = Q[FIRST:]
    recall_of = partial(share_found, X, asked, true_limits(X, asked, K, CHECKED))
    with Process(threads=1) as process:
        started, ours, beside = process(measure_ours, X, Q, recall_of)
    theirs = {}
    for tool in PEERS:
        if tool in GRAPH_PEERS and name != "wordnet" and tool != LARGE_GRAPH:
            continue
        with Process(threads=1) as process:
            theirs[tool] = process(measure_peer, tool, name, X, Q, recall_of)
    table(
        f"{title}, {len(X):,} × {X.shape[1]}, k = {K}, one thread: µs a query",
        *("tool", "setting", "recall", "mean", "median", "99th percentile", "in a batch"),
        *("we are faster by: mean", "batch"),
    )
    for i, recall in enumerate(RECALLS):
        _, _, own_times, own_batch, _ = ours[i]
        lines = {"nnklearn": ours[i]} | {tool: results[i] for tool, (_, results) in theirs.items()}
        for tool, line in lines.items():
            if line is None:
                row(tool, f"does not reach {recall}", *[""] * 7)
                continue
            setting, reached, times, batch, in_batch = line
            figures = times.mean(), np.median(times), np.quantile(times, 0.99), batch / len(asked)
            ratios = speed_up(times.mean(), own_times.mean()), speed_up(batch, own_batch)
            shares = f"{reached:.3f}" + f" (batch {in_batch:.3f})" * (tool == "nnklearn")
            row(
                tool,
                setting,
                shares,
                *map(_micro, figures),
                *(ratios if line is not ours[i] else ("", "")),
            )
    builds = {tool: took for tool, (took, _) in theirs.items() if took is not None}
    quickest, limit = min(builds, key=builds.get), 1.5 * X.shape[1] + 100
    note(
        f"Our build and first {FIRST} queries take {seconds(started)}, and the quickest build "
        f"{seconds(builds[quickest])} ({quickest}): {speed_up(builds[quickest], started)}. Beside "
        f"the rows we hold {beside / len(X):.0f} bytes a row, where 1.5 a value and 100 would be "
        f"{limit:.0f}."
    )
    means = {tool: one[0][2].mean() for tool, (_, one) in theirs.items() if one[0]}
    return min(means, key=means.get), min(means.values()), ours[0][2].mean()


def wordnet(folder):
    peer, theirs, ours = race("wordnet", "WordNet", folder)
    work = "one query at recall 0.95, 107,000 text embeddings"
    headline(2, work, peer, seconds(theirs), f"{seconds(ours)}, {speed_up(theirs, ours)}")


def curve(folder):
    X, Q = data("wordnet", folder)
    recall_of = partial(share_found, X, Q[FIRST:], true_limits(X, Q[FIRST:], K, CHECKED))
    jobs = {"nnklearn": measure_ours} | {
        one: partial(measure_peer, one, "wordnet") for one in PEERS
    }
    lines = {}
    for tool, job in jobs.items():
        with Process(threads=1) as process:
            found = process(job, X, Q, recall_of, few([0.8, 0.9, 0.95, 0.99]))[1]
        lines[tool] = [(reached, 1 / times.mean()) for _, reached, times, *_ in filter(None, found)]
    plot("One query at a time on WordNet, k = 10, one thread", "recall", "queries a second", lines)


def words(folder):
    race("words", "Word vectors", folder)


def whitened(folder):
    race("whitened", "Word vectors, partly whitened", folder)


def million(folder):
    race("million", "Shifted Fashion-MNIST", folder)


def changes(folder):
    """The queries change in kind every 1,500, with nothing said to the index."""
    import nnklearn

    X, Q = data("wordnet", folder)
    rng, count = np.random.default_rng(0), sized(1500)
    lengths = rng.lognormal(0, 0.3, (len(X), 1)).astype(np.float32)
    other = inputs.features(folder / "cifar10_dinov2.npz")[0][:count]
    kinds = {
        "stored rows": X[:count],
        "held-out sentences": Q[:count],
        "means of three sentences": np.resize(Q[count:], (3, count, Q.shape[1])).mean(axis=0),
        "image embeddings": other / np.linalg.norm(other, axis=1, keepdims=True),
        "sentences again": Q[-count:],
        "noise": rng.standard_normal((count, X.shape[1]), np.float32) / 20,
    }
    cases = {
        "Euclidean": (X, "euclidean", None),
        "cosine": (X * lengths, "cosine", None),
        "inner product": (X * lengths, "inner_product", None),
        "a 10% filter": (X, "euclidean", rng.random(len(X)) < 0.1),
        "beside a writer": (X, "euclidean", None),
    }
    cells = {kind: [] for kind in kinds}
    for case, (rows, metric, among) in few(cases.items()):
        index = nnklearn.Index(rows, ids=range(len(X)), metric=metric, n_jobs=1)
        for kind, queries in kinds.items():
            times, found = [], []
            for part in np.array_split(queries, 30):
                if case == "beside a writer":  # The same rows, so the truth stays as it is.
                    ids = rng.choice(len(X), 100, replace=False)
                    index.add(X[ids], ids=ids, replace=True)
                search = partial(index.search, n_neighbors=K, among=among, recall=0.95)
                took, results = one_by_one(search, part)
                times += list(took)
                found += [one.distances[0] for one in results]
            late = slice(count // 3, None)
            limits = index.search(queries[late], K, among=among).distances[:, -1:]
            reached = np.mean(found[late] <= limits)
            cells[kind].append(f"{reached:.3f}, {_micro(np.mean(times[late]))}")
    title = "WordNet at recall=0.95: the recall and mean µs of queries 501 to 1,500 after a change"
    table(title, "the queries become", *few(cases))
    for kind, line in cells.items():
        row(kind, *line)


def threads(folder):
    """Each thread sends single queries to one index that has n_jobs=1."""
    import nnklearn

    X, Q = data("wordnet", folder)
    index = nnklearn.Index(X, n_jobs=1)
    table("WordNet: answers a second, and over one thread's", "recall", "1 thread", "2", "8")
    for recall, count in (1.0, 400), (0.99, 6000), (0.95, 6000):
        search = partial(index.search, n_neighbors=K, recall=recall)
        one_by_one(search, Q[:FIRST])
        queries = Q[FIRST:][:count]

        def send(senders, search=search, queries=queries):
            with ThreadPoolExecutor(senders) as pool:
                list(pool.map(partial(one_by_one, search), np.array_split(queries, senders)))

        rates = [count / timed(partial(send, senders), 2, 3)[0] for senders in (1, 2, 8)]
        row(recall, *(f"{rate:,.0f} ({rate / rates[0]:.2f}×)" for rate in rates))


if __name__ == "__main__":
    run_parts(__doc__, wordnet, curve, words, whitened, million, changes, threads)
