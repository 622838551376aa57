"""Every estimator and index in each of its stored forms, and the answers that it gives.

Run as a script at commit 64bda94, it wrote release_64bda94.pickle.gz. That file stands for what
users have stored, so it is never written again.
"""

import dataclasses
import gzip
import pickle
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel

import nnklearn as nk

X = (np.arange(120).reshape(30, 4) ** 2 % 97).astype(np.float32) / 40
Q = X[:5, ::-1] + 0.05
y = np.arange(30) % 3
names = np.array(["a", "bb", "c"])[y]
METHODS = [
    "search",
    "predict",
    "predict_proba",
    "explain",
    "transform",
    "score_samples",
    "decision_function",
    "kneighbors",
    "kneighbors_graph",
    "radius_neighbors",
]
FUNCTIONS = [
    "candidate_recall",
    "compare_features",
    "dataset_distance",
    "dataset_distance_matrix",
    "fit_power_law",
    "leave_one_out",
    "nnk_graph",
    "nnk_neighbors",
    "show_config",
    "solve_nnk",
    "two_sample_test",
]


def grown(index):
    index.add(Q + 1)
    return index


def objects():
    """By name: the object, and queries for it."""
    thin = sparse.csr_array(X * (X > 1))
    kernel, kernel_Q = rbf_kernel(X.astype(float)), rbf_kernel(Q.astype(float), X.astype(float))
    apart, apart_Q = euclidean_distances(X), euclidean_distances(Q, X)
    graph = nk.KNeighborsTransformer(n_neighbors=8).fit(X)
    on_rows = {
        **{m: nk.Index(X, metric=m) for m in ("euclidean", "cosine", "manhattan", "chebyshev")},
        "minkowski": nk.Index(X, metric="minkowski", p=2.5, n_jobs=1),
        "bytes": nk.Index((40 * X).astype(np.uint8)),
        "grown": grown(nk.Index(X.astype(float))),
        "sparse": grown(nk.Index(thin, metric="cosine")),
        "classifier": nk.NNKClassifier(9).fit(X, names),
        "balanced": nk.NNKClassifier(class_weight="balanced", kernel="cosine").fit(thin, y // 2),
        "weighted": nk.NNKClassifier(class_weight={"a": 3}, bandwidth="global").fit(X, names),
        "streamed": nk.NNKClassifier().fit(X[:9], y[:9]).partial_fit(X[9:], y[9:], [0, 1, 2, 7]),
        "callable": nk.NNKClassifier(9, kernel=rbf_kernel).fit(X.astype(float), y),
        "searcher": nk.NNKClassifier(9, candidates=nk.NearestNeighbors().fit(X)).fit(X, y),
        "regressor": nk.NNKRegressor(9, kernel="laplacian", alpha=0.1).fit(X, X[:, :2]),
        "classifier cv": nk.NNKClassifierCV(bandwidth="global").fit(X, names, groups=y // 2),
        "regressor cv": nk.NNKRegressorCV().fit(X, X[:, 0]),
        "transformer": nk.NNKTransformer(9, mode="distance").fit(X),
        "spreading": nk.NNKLabelSpreading(9).fit(X, np.where(X[:, 0] > 1, y, -1)),
        "means": nk.NNKMeans(4, random_state=0).fit(X),
        "outliers": nk.NNKOutlierDetector(9).fit(np.vstack([X, Q[:2], Q[:1], 50 * X[:1]])),
        "knn": nk.KNeighborsClassifier(weights="distance", p=1).fit(X, names),
        "knn outputs": nk.KNeighborsClassifier().fit(X, np.column_stack([y, y // 2])),
        "knn kernel": nk.KNeighborsRegressor(weights="kernel", bandwidth="global").fit(X, y),
        "knn canberra": nk.KNeighborsRegressor(metric="canberra").fit(X, y),
        "knn transformer": graph,
        "neighbors": nk.NearestNeighbors(metric="cosine", radius=0.1).fit(thin),
        "weighted columns": nk.NearestNeighbors(metric_params={"w": X[1] + 1}).fit(X),
        "images": nk.images.DeformationClassifier(image_shape=(2, 2), weights="nnk").fit(X, y),
    }
    return {name: (one, Q) for name, one in on_rows.items()} | {
        "precomputed kernel": (nk.NNKRegressor(9, kernel="precomputed").fit(kernel, y), kernel_Q),
        "precomputed": (nk.KNeighborsClassifier(metric="precomputed").fit(apart, y), apart_Q),
        "graph": (
            nk.NearestNeighbors(metric="precomputed").fit(graph.transform(X)),
            graph.transform(Q),
        ),
        "hamming": (nk.KNeighborsClassifier(metric="hamming").fit(X.round(), y), Q.round()),
        "jaccard": (nk.NearestNeighbors(metric="jaccard").fit(X > 1), Q > 1),
        "haversine": (nk.NearestNeighbors(metric="haversine").fit(X[:, :2] / 2), Q[:, :2] / 2),
    }


def plain(value):
    """A result as nested lists and dicts of arrays."""
    if dataclasses.is_dataclass(value):
        return {name: plain(one) for name, one in vars(value).items()}
    if isinstance(value, tuple | list) or getattr(value, "dtype", None) == np.dtype(object):
        return [plain(one) for one in value]
    return value.toarray() if sparse.issparse(value) else value


def answers(one, queries):
    """What each method returns, and each public attribute that is not an index."""
    found = {name: plain(getattr(one, name)(queries)) for name in METHODS if hasattr(one, name)}
    fitted = [name for name in dir(one) if name.endswith("_") and not name.startswith("_")]
    return found | {name: plain(getattr(one, name)) for name in fitted if name != "index_"}


def records():
    return [
        nk.Index(X).search(Q),
        nk.nnk_neighbors(X, Q, n_neighbors=4),
        nk.NNKClassifier(4).fit(X, y).explain(Q),
        nk.leave_one_out(nk.NNKClassifier(4), X, y),
        nk.dataset_distance(Q, X),
        nk.two_sample_test(Q, X, random_state=0),
        nk.audit.suspects(X, y),
        nk.bounds.cover_hart(0.2),
        nk.fewshot.classify(X[:3], y[:3], Q),
    ]


if __name__ == "__main__":
    content = {
        "objects": {
            name: (pickle.dumps(one, 4), queries, answers(one, queries))
            for name, (one, queries) in objects().items()
        },
        "records": [(pickle.dumps(one, 4), plain(one)) for one in records()],
        # As in a FunctionTransformer or a functools.partial. These name their private modules.
        "functions": {name: pickle.dumps(getattr(nk, name), 4) for name in FUNCTIONS},
        "unfitted": pickle.dumps([nk.NNKClassifier(7), nk.KNeighborsRegressor(p=1)], 4),
    }
    with gzip.open(Path(__file__).parent / "release_64bda94.pickle.gz", "xb") as file:
        pickle.dump(content, file, 4)
