"""nnklearn for ann-benchmarks and VIBE. bench/README.md says where to put it."""

import nnklearn

from ..base.module import BaseANN

# Both suites' names for our metrics. Rows that VIBE calls normalized have unit length.
METRICS = {
    "euclidean": "euclidean",
    "angular": "cosine",
    "cosine": "cosine",
    "normalized": "cosine",
    "ip": "inner_product",
}


class Nnklearn(BaseANN):
    def __init__(self, metric):
        self.metric, self.recall = METRICS[metric], 1.0

    def fit(self, X):
        self.index = nnklearn.Index(X, metric=self.metric, n_jobs=1)
        self.index.optimize()

    def set_query_arguments(self, recall):
        self.recall = recall

    def query(self, q, n):
        return self.index.search(q[None], n, recall=self.recall).indices[0]

    def batch_query(self, X, n):
        self.found = self.index.search(X, n, recall=self.recall).indices

    def get_batch_results(self):
        return self.found

    def __str__(self):
        return f"nnklearn(recall={self.recall})"
