"""No permutation of the training rows changes what an NNK estimator gives, however rows tie.

The rows are small whole numbers, from nearly all distinct to a few with many copies each. The
drop-in classes are absent, since they keep scikit-learn's rule that the earlier row wins a tie.
"""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import nnklearn as nk


class Case:
    def __init__(self, n_rows, width, levels, k, alpha, kernel, bandwidth, weighted, seed):
        rng = np.random.default_rng(seed)
        self.X = 1.0 + rng.integers(levels, size=(n_rows, width))
        self.Q = 1 + rng.integers(2 * levels - 1, size=(16, width)) / 2
        self.labels, self.values = rng.permutation(n_rows) % 3, rng.normal(size=n_rows)
        self.weights = rng.choice([0.1, 0.3, 0.7], n_rows) if weighted else None
        self.missing = rng.random((n_rows, width + 1)) < 0.15
        self.options = {"kernel": kernel, "bandwidth": bandwidth, "alpha": alpha}
        self.k, self.shuffled = k, rng.permutation(n_rows)

    def fitted(self, model, y, order):
        weights = None if self.weights is None else self.weights[order]
        return model.fit(self.X[order], y[order], sample_weight=weights)


# Each function fits on the rows in some order, and returns its results in the rows' first order.
def classifier(case, order):
    model = nk.NNKClassifier(case.k, class_weight="balanced" if case.k % 2 else None)
    model = case.fitted(model.set_params(**case.options), case.labels, order)
    own = model.predict(None)[np.argsort(order)]
    return model.predict(case.Q), model.predict_proba(case.Q), own


def regressor(case, order):
    model = case.fitted(nk.NNKRegressor(case.k, **case.options), case.values, order)
    return model.predict(case.Q), model.predict(None)[np.argsort(order)]


def streamed(case, order):
    model = nk.NNKClassifier(case.k, **case.options)
    for part in np.array_split(order, 2):
        model.partial_fit(case.X[part], case.labels[part])
    model.forget(numbers=np.argsort(order)[:2])
    return model.predict(case.Q), model.predict_proba(case.Q)


def tuned(case, order):
    grid, results = {"n_neighbors": (case.k, case.k + 3), "alpha": (0.0, 1.0)}, []
    for cls, y in (nk.NNKClassifierCV, case.labels), (nk.NNKRegressorCV, case.values):
        model = case.fitted(cls(**grid), y, order)
        results += [model.cv_results_["score"], [*map(str, model.best_params_.values())]]
        results += [model.predict(case.Q)]
    return results


def left_out(case, order):
    groups = order % 5 if case.k % 2 else None
    model = nk.NNKClassifier(case.k, **case.options)
    found = nk.leave_one_out(model, case.X[order], case.labels[order], groups=groups)
    return found.predictions[np.argsort(order)], found.risk


def spreading(case, order):
    labels = np.where(np.arange(len(order)) % 2, -1, case.labels)
    model = nk.NNKLabelSpreading(case.k, **case.options).fit(case.X[order], labels[order])
    own = model.transduction_, model.label_distributions_
    return *(values[np.argsort(order)] for values in own), model.predict(case.Q)


def outliers(case, order):
    model = nk.NNKOutlierDetector(case.k, **case.options).fit(case.X[order])
    own = model.score_samples(None)[np.argsort(order)]
    return own, model.score_samples(case.Q), model.predict(case.Q), model.explain(case.Q).by_column


def imputer(case, order):
    table = np.where(case.missing, np.nan, np.c_[case.X, case.labels])
    model = nk.NNKImputer(n_neighbors=case.k, alpha=case.options["alpha"]).fit(table[order])
    return (model.transform(table),)


def transformer(case, order):
    """Copies of a row cannot be told apart, so their weights are summed."""
    model = nk.NNKTransformer(case.k, **case.options).fit(case.X[order])
    sets = np.unique(case.X, axis=0, return_inverse=True)[1].ravel()
    return (model.transform(case.Q) @ np.eye(sets.max() + 1)[sets[order]],)


def means(case, order):
    init = "random" if case.k % 2 else "k-means++"
    model = nk.NNKMeans(6, n_neighbors=case.k, init=init, random_state=0, **case.options)
    model.fit(case.X[order])
    return model.cluster_centers_, model.labels_[np.argsort(order)], model.inertia_


def auto(case, order):
    results, (first, later) = [], (order[order >= 8], order[order < 8])
    for cls, y in (nk.AutoNNKClassifier, case.labels), (nk.AutoNNKRegressor, case.values):
        model = case.fitted(cls(random_state=0, n_jobs=1), y, first)
        model.partial_fit(case.X[later], y[later])
        results += [model.predict(case.Q), getattr(model, "predict_proba", model.predict)(case.Q)]
    return results


CASES = st.builds(
    Case,
    n_rows=st.integers(20, 120),
    width=st.integers(2, 4),
    levels=st.integers(2, 6),
    k=st.integers(1, 12),
    alpha=st.sampled_from([0.0, 1.0]),
    kernel=st.sampled_from(["gaussian", "cosine", "laplacian"]),
    bandwidth=st.sampled_from(["local", "global"]),
    weighted=st.booleans(),
    seed=st.integers(0, 2**16),
)
QUICK = classifier, regressor, streamed, left_out, spreading, outliers, imputer, transformer, means
# In each of these, a result hangs on the rounding of a sum or on a tie, as few random cases do.
FOUND_BY_CHANCE = {
    classifier: (57, 4, 3, 1, 1.0, "laplacian", "global", True, 56),
    streamed: (71, 2, 4, 11, 1.0, "gaussian", "global", False, 58),
    left_out: (87, 4, 3, 11, 1.0, "laplacian", "global", False, 28),
    outliers: (94, 4, 2, 2, 0.0, "cosine", "global", False, 17),
    tuned: (104, 2, 2, 4, 0.0, "laplacian", "local", False, 2),
    auto: (101, 2, 2, 3, 0.0, "laplacian", "global", True, 3),
}


@pytest.mark.parametrize("results", [*QUICK, tuned, auto])
def test_no_permutation_of_the_rows_changes_a_result(results, monkeypatch):
    monkeypatch.setattr("nnklearn._learn.table.column_model._STEPS", 4)

    @settings(max_examples=settings().max_examples // (5 if results in QUICK else 25))
    @given(CASES)
    @example(Case(*FOUND_BY_CHANCE.get(results, FOUND_BY_CHANCE[classifier])))
    def check(case):
        first, second = (results(case, order) for order in (np.sort(case.shuffled), case.shuffled))
        for found, expected in zip(second, first, strict=True):
            # A tuned score and Auto's pooled targets are sums over the rows in their given order.
            if results not in QUICK and np.asarray(expected).dtype.kind == "f":
                assert_allclose(found, expected, rtol=1e-9, atol=1e-9)
            else:
                assert_array_equal(found, expected)

    check()
