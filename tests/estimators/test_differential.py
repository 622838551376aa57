"""Random parameters and input give scikit-learn's answer and warnings, or its kind of error.

The differences that docs/scikit-learn.md lists are allowed for here, each where it arises.
"""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors as theirs
from sklearn.metrics import DistanceMetric
from sklearn.utils import get_tags

import nnklearn as ours

WIDTH = 3
WEIGHTS = np.array([0.5, 1, 3])
COVARIANCE = np.array([[2, 0.5, 0], [0.5, 1, -0.3], [0, -0.3, 1.5]])


def absolute(a, b):
    return np.abs(a - b).sum()


ANY_ALGORITHM = [
    {},
    {"p": 1},
    {"p": 3},
    {"p": np.inf},
    {"metric": "l2"},
    {"metric": "cityblock"},
    {"metric_params": {"p": 1}},
    {"p": None, "metric_params": {"p": 4}},
]
METRICS = [
    *(o | {"algorithm": a} for o in ANY_ALGORITHM for a in ("auto", "kd_tree", "brute")),
    *[{"metric": name} for name in ("cosine", "sqeuclidean", "canberra", "correlation")],
    *[{"metric": name} for name in ("precomputed", "nan_euclidean", "haversine", absolute)] * 2,
    *[{"metric": name, "algorithm": "ball_tree"} for name in ("p", "infinity", "canberra")],
    {"metric": "p", "p": None, "metric_params": {"p": 3}, "algorithm": "kd_tree"},
    {"metric": "pyfunc", "metric_params": {"func": absolute}, "algorithm": "ball_tree"},
    {"p": 0.5},
    {"metric_params": {"w": WEIGHTS}, "algorithm": "ball_tree"},
    {"p": 3, "metric_params": {"w": WEIGHTS}, "algorithm": "ball_tree"},
    {"metric": "seuclidean", "metric_params": {"V": WEIGHTS}},
    {"metric": "mahalanobis", "metric_params": {"VI": COVARIANCE}},
    {"metric": "mahalanobis", "metric_params": {"V": COVARIANCE}, "algorithm": "ball_tree"},
    *(
        {"metric": DistanceMetric.get_metric(name, **given), "algorithm": "ball_tree"}
        for name, given in [
            ("manhattan", {}),
            ("canberra", {}),
            ("minkowski", {"p": 3, "w": WEIGHTS}),
            ("seuclidean", {"V": WEIGHTS}),
            ("mahalanobis", {"V": COVARIANCE}),
        ]
    ),
]
GOOD = {
    "n_neighbors": [1, 2, 5, 40],
    "radius": [0.01, 0.3, 1.1, 2.5, np.inf],
    "weights": ["uniform", "distance", None, lambda distances: 1 / (1 + distances)],
    "mode": ["distance", "connectivity"],
    "outlier_label": [None, "most_frequent", 0, 7, "b", [0, 1]],
    "contamination": ["auto", 0.13, 0.5],
    "novelty": [False, True],
    "include_self": [False, True, "auto"],
    "n_jobs": [None, 1],
}
BAD = {
    "n_neighbors": [0, 1.5, "2"],
    "radius": [-1, "1", np.nan],
    "weights": ["other", 3],
    "mode": ["other", None],
    "contamination": [0, 0.6, "other"],
    "novelty": ["yes"],
    "include_self": ["other", None],
    "algorithm": ["other"],
    "leaf_size": [0],
    "metric": ["other", "inner_product", 3],
    "p": [0, "2"],
    "metric_params": [[1]],
    "n_jobs": [1.5],
}
FORMS = {
    "array": np.asarray,
    "list": lambda rows: rows.tolist(),
    "columns first": np.asfortranarray,
    "frame": lambda rows: pd.DataFrame(rows).add_prefix("c"),
    "float32": lambda rows: rows.astype(np.float32),
    "csr": sparse.csr_matrix,
    "coo": sparse.coo_array,
}
DAMAGES = {
    "infinity": lambda rows: np.where(rows == rows.max(), np.inf, rows),
    "one dimension": lambda rows: rows[0],
    "no rows": lambda rows: rows[:0],
    "text": lambda rows: np.full(rows.shape, "text"),
    "complex": lambda rows: rows + 1j,
}
TARGETS = {
    "labels": lambda codes: codes,
    "text": lambda codes: np.array(list("abc"))[codes],
    "column": lambda codes: codes[:, None],
    "two outputs": lambda codes: np.column_stack([codes, codes[::-1] % 2]),
    "fractions": lambda codes: codes + 0.25,
    "too short": lambda codes: codes[1:],
}


class Problem(NamedTuple):
    options: dict
    X: object
    y: object
    Q: object
    tolerance: float
    is_sound: bool  # Nothing was spoiled on purpose, so both sides must answer.


@st.composite
def problems(draw, accepted, *, regression=False):
    def pick(values):
        return draw(st.sampled_from(list(values)))

    def rarely():
        return pick(range(12)) == 11

    options = pick(METRICS) | {name: pick(values) for name, values in GOOD.items()}
    if has_bad_option := rarely():
        name = pick(name for name in BAD if name in accepted)
        options[name] = pick(BAD[name])
    metric, rng = options.get("metric"), np.random.default_rng(draw(st.integers(0, 99)))
    width = 2 if metric == "haversine" else WIDTH
    X, Q = (rng.uniform(-1.5, 1.5, (count, width)) for count in (pick([30, 12, 3, 1]), 5))
    if metric == "precomputed":
        X, Q = cdist(X, X), cdist(Q, X)
    takes_sparse = metric in ("l2", "cityblock", "cosine") or options.keys().isdisjoint(
        {"metric", "p", "metric_params"}
    )
    barred = [] if takes_sparse else ["csr", "coo"]
    barred += ["frame"] * (metric == "precomputed")  # Only we check its column names.
    form = pick(name for name in FORMS if name not in barred)
    stored, asked = FORMS[form](X), pick([FORMS[form](Q), None])
    if is_damaged := rarely():
        stored = DAMAGES[pick(DAMAGES)](X)
    elif is_damaged := rarely():
        asked = DAMAGES[pick(DAMAGES)](Q)
    kind = pick(name for name in TARGETS if not (regression and name == "text"))
    y = TARGETS[kind](rng.integers(3, size=len(X)))
    options = {name: value for name, value in options.items() if name in accepted}
    # scikit-learn takes distances from products, and in float32 if the rows are.
    tolerance = 2e-3 if form == "float32" else 1e-6
    is_sound = not (has_bad_option or is_damaged or kind in ("fractions", "too short"))
    is_sound = is_sound and options.get("n_neighbors", 2) < len(X) - 1
    is_sound &= options.get("outlier_label", "most_frequent") == "most_frequent"
    return Problem(options, stored, 1.0 * y if regression else y, asked, tolerance, is_sound)


class Outcome(NamedTuple):
    value: object
    error: Exception | None
    warned: set


def outcome(call, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        # scikit-learn's class drops a frame's names itself, and then warns that they are missing.
        warnings.filterwarnings("ignore", "X does not have valid feature names, but LocalOutlier")
        try:
            value, error = call(*arguments), None
        except (ValueError, TypeError, AttributeError) as raised:
            value, error = None, raised
    # NumPy's own complaints are accidents.
    return Outcome(value, error, {one.category for one in caught} - {RuntimeWarning})


def assert_same(found, wanted, tolerance):
    assert type(found) is type(wanted) or np.isscalar(wanted)
    if sparse.issparse(wanted):
        assert_array_equal(found.indptr, wanted.indptr)
        assert_same(found.toarray(), wanted.toarray().astype(float), tolerance)
    elif isinstance(wanted, tuple | list) or getattr(wanted, "dtype", None) == np.dtype(object):
        for one, other in zip(found, wanted, strict=True):
            assert_same(one, other, tolerance)
    elif np.asarray(wanted).dtype.kind == "f":
        assert np.shape(found) == np.shape(wanted)
        assert_allclose(found, wanted, rtol=tolerance, atol=tolerance)
    else:
        assert_array_equal(found, wanted, strict=True)


def compare(call, mine, reference, tolerance):
    """True if both answered."""
    found, wanted = outcome(call, mine), outcome(call, reference)
    if wanted.error is not None:
        kinds = [k for k in (ValueError, TypeError, AttributeError) if isinstance(wanted.error, k)]
        assert found.error is not None, f"scikit-learn raised {wanted.error!r}"
        assert all(isinstance(found.error, kind) for kind in kinds), (found.error, wanted.error)
        return False
    if found.error is not None:
        raise found.error
    assert_same(found.value, wanted.value, tolerance)
    assert found.warned == wanted.warned
    return True


def with_ties_by_row(distances, indices):
    """scikit-learn leaves the order of tied rows open."""
    for near, rows in zip(distances, indices, strict=True):
        assert (np.diff(near[~np.isnan(near)]) >= 0).all()
        rows[:] = rows[np.lexsort([rows, near.round(9)])]
    return distances, indices


def questions(model, Q):
    """Each is asked of both."""
    # Under most other metrics, scikit-learn's classifier does not notice too large a k.
    too_few = (getattr(model, "n_neighbors", None) or 0) > model.n_samples_fit_
    unchecked = too_few and hasattr(model, "classes_") and model.effective_metric_ != "euclidean"
    for name in ("kneighbors", "predict", "predict_proba", "kneighbors_graph", "transform"):
        if hasattr(model, name) and not (unchecked and name.startswith("predict")):
            yield lambda m, name=name: getattr(m, name)(Q)
    if hasattr(model, "radius_neighbors"):
        yield lambda m: with_ties_by_row(*m.radius_neighbors(Q, sort_results=True))
        yield lambda m: m.radius_neighbors_graph(Q, 0.9, "distance")
    if hasattr(model, "score_samples") and Q is not None:
        yield lambda m: (m.score_samples(Q), m.decision_function(Q))
    for name in ("negative_outlier_factor_", "offset_", "n_neighbors_", "n_samples_fit_"):
        yield lambda m, name=name: getattr(m, name)
    for name in ("classes_", "outlier_label_", "outputs_2d_", "feature_names_in_"):
        yield lambda m, name=name: getattr(m, name)


@pytest.mark.parametrize(
    "name",
    [
        "KNeighborsClassifier",
        "KNeighborsRegressor",
        "KNeighborsTransformer",
        "LocalOutlierFactor",
        "NearestNeighbors",
        "RadiusNeighborsClassifier",
        "RadiusNeighborsRegressor",
        "RadiusNeighborsTransformer",
    ],
)
@settings(max_examples=settings.default.max_examples // 2)
@given(data=st.data())
def test_estimators(name, data):
    accepted = getattr(theirs, name)().get_params()
    problem = data.draw(problems(accepted, regression="Regressor" in name))
    options, X, y, Q, tolerance, is_sound = problem
    mine, reference = (getattr(package, name)(**options) for package in (ours, theirs))
    assert get_tags(mine) == get_tags(reference)
    if not compare(lambda m: m.fit(X, y) is m, mine, reference, tolerance):
        assert not is_sound
        return
    search = "radius_neighbors_graph" if name.startswith("Radius") else "kneighbors_graph"
    assert compare(lambda m: getattr(m, search)(Q), mine, reference, tolerance) or not is_sound
    assert mine.effective_metric_ == reference.effective_metric_
    np.testing.assert_equal(mine.effective_metric_params_, reference.effective_metric_params_)
    for question in questions(reference, Q):
        compare(question, mine, reference, tolerance)
    if hasattr(reference, "fit_predict"):
        compare(lambda m: m.fit_predict(X), mine, reference, tolerance)


@pytest.mark.parametrize(
    ("name", "size"), [("kneighbors_graph", "n_neighbors"), ("radius_neighbors_graph", "radius")]
)
@settings(max_examples=settings.default.max_examples // 2)
@given(data=st.data())
def test_functions(name, size, data):
    accepted = {size, "mode", "metric", "p", "metric_params", "include_self", "n_jobs"}
    options, X, _, _, tolerance, sound = data.draw(problems(accepted).filter(works_without_a_tree))
    answered = compare(lambda one: getattr(one, name)(X, **options), ours, theirs, tolerance)
    assert answered or not sound


def works_without_a_tree(problem):
    """The functions take no `algorithm`, and scikit-learn may pick one that lacks the metric."""
    metric, given = problem.options.get("metric"), problem.options.get("metric_params") or {}
    needs_tree = metric in ("p", "infinity", "pyfunc") or (metric == "mahalanobis" and "V" in given)
    return not (needs_tree or isinstance(metric, DistanceMetric))
