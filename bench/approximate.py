"""Exact search and `recall=` beside the approximate libraries, on 15-NN graphs.

A peer climbs a ladder of settings until it reaches the recall, and only that last run is charged to
it. Neither is numba's compiling. Recall is counted against SciPy's float64 distances.
"""

from functools import partial

import inputs
from ann_peers import PEERS
from harness import THREADS, Process, alone, levels, run_parts, seconds, speed_up, timed
from inputs import TOY, sized
from results import row, table
from searchers import share_found, true_limits

GRAPH_K, GRAPH_RECALLS = 15, (0.95, 0.99)


def once(function):
    return timed(function, most=1)


def climb(ladder, run, recall_of, targets):
    """For each target, the first (setting, time, recall) that reaches it, or else the last."""
    tried, ladder = [], iter(ladder)
    for target in targets:
        while (not tried or tried[-1][2] < target) and (setting := next(ladder, None)):
            took, found = once(partial(run, setting))
            tried.append((setting, took, recall_of(found)))
        yield tried[-1]


def graph_of_ours(X, recall_of, recalls):
    from nnklearn import Index

    found = []
    for recall in recalls:
        took, indices = once(lambda r=recall: Index(X).search(None, GRAPH_K, recall=r).indices)
        found.append((f"recall={recall}", took, recall_of(indices)))
    return found


def graph_of_pynndescent(X, recall_of, recalls):
    from pynndescent import NNDescent

    def run(size, rows=X):
        graph = NNDescent(rows, n_neighbors=size, n_jobs=THREADS, random_state=0).neighbor_graph
        return graph[0][:, 1 : GRAPH_K + 1]

    run(16, X[: sized(5000)])
    found = climb((16, 20, 25, 30, 36, 44, 54, 66), run, recall_of, recalls)
    return [(f"n_neighbors={size}", *rest) for size, *rest in found]


def graph_of_fast_scan(X, recall_of, recalls):
    """Tuned on the first rows, and then run on all for the lower recall."""
    peer = PEERS["faiss IVF fast scan"](X, None, THREADS)

    def run(rows, setting):
        return peer.rows_in(peer.prepare(setting, GRAPH_K + 1, THREADS)(rows))[:, 1:]

    ((setting, _, _),) = climb(peer.ladders[1][::3], partial(run, X[:1000]), recall_of, recalls[:1])
    took, found = once(partial(run, X, setting))
    return [(f"nprobe={setting['nprobe']}", peer.build_seconds + took, recall_of(found))]


def graphs(name, X, recalls=GRAPH_RECALLS, n_levels=None):
    """Returns our exact times by level, and pynndescent's (time, recall) at the higher recall."""
    X = X[: sized(len(X))]
    recall_of = partial(share_found, X, None, true_limits(X, None, GRAPH_K, 1000))
    title = f"The {GRAPH_K}-NN graph of {name}, {len(X):,} × {X.shape[1]}"
    chosen = dict(list(levels().items())[:n_levels])
    over = f"ratios: {' / '.join(chosen)}"
    table(
        f"{title}; {over}",
        "tool",
        "setting",
        "time",
        "recall",
        "our exact graph is",
        "our `recall=` is",
    )
    ours, peers = {}, {}
    for level, held in chosen.items():
        with Process(held=held) as process:
            ours[level] = process(graph_of_ours, X, recall_of, (1.0, *recalls))
        for setting, took, recall in ours[level]:
            row(f"nnklearn, {level}", setting, seconds(took), f"{recall:.3f}", "", "")
    # The peers keep every instruction that the CPU has.
    descent = graph_of_fast_scan if TOY else graph_of_pynndescent  # It compiles for a minute.
    for tool, run in ("pynndescent", descent), ("faiss fast scan", graph_of_fast_scan):
        peers[tool] = alone(run, X, recall_of, recalls)
        for i, (setting, took, recall) in enumerate(peers[tool], 1):
            ratios = (
                " / ".join(speed_up(took, runs[place][1]) for runs in ours.values())
                for place in (0, i)
            )
            row(tool, setting, seconds(took), f"{recall:.3f}", *ratios)


def wordnet(folder):
    graphs("WordNet", inputs.wordnet(folder))


def words(folder):
    graphs("word vectors", inputs.word_vectors(folder)[:343_000], GRAPH_RECALLS[:1], n_levels=1)


def million(folder):
    """The exact graph and faiss's would each take minutes, and are left out."""
    X, recalls = inputs.million(folder)[0], GRAPH_RECALLS[:1]
    recall_of = partial(share_found, X, None, true_limits(X, None, GRAPH_K, 1000))
    title = f"The {GRAPH_K}-NN graph of sentences, {len(X):,} × {X.shape[1]}"
    table(title, "tool", "setting", "time", "recall", "our `recall=` is")
    ((setting, ours, recall),) = alone(graph_of_ours, X, recall_of, recalls)
    row("nnklearn", setting, seconds(ours), f"{recall:.3f}", "")
    descent = graph_of_fast_scan if TOY else graph_of_pynndescent
    ((setting, theirs, recall),) = alone(descent, X, recall_of, recalls)
    row("pynndescent", setting, seconds(theirs), f"{recall:.3f}", speed_up(theirs, ours))


def fashion(folder):
    graphs("Fashion-MNIST", inputs.fashion(folder)[0])


if __name__ == "__main__":
    run_parts(__doc__, wordnet, words, million, fashion)
