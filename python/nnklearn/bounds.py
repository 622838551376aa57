"""The theoretical error bounds of NNK and kNN, evaluated on your data.

The theorems and corollaries are those of Shekkizhar and Ortega, "Revisiting local neighborhood
methods in machine learning", and are evaluated exactly as stated there. At ordinary sizes most of
them are *vacuous*: they allow any error at all. A result's `vacuous` attribute says when that is
so.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from nnklearn._analysis.leave_one_out import left_out_outputs, summary, unfitted_copy
from nnklearn._analysis.votes import as_groups
from nnklearn._data.equal_rows import row_keys, shuffled_by_value
from nnklearn._data.folds import units_of
from nnklearn._data.rows import Table, as_rows, dense_values
from nnklearn._data.targets import checked_values
from nnklearn._estimators.dropin.knn import KNeighborsPredictor
from nnklearn._estimators.predictor import PredictingEstimator, predictor_over
from nnklearn._nnk.pipeline import nnk_neighbors
from nnklearn._nnk.setting import Bandwidth
from nnklearn._nnk.solve import solve_nnk
from nnklearn._nnk.ties import each_candidates
from nnklearn._search.index import Index, RowsLike, rows_of, searcher_of
from nnklearn._search.searcher import Queries
from nnklearn._util.checks import check_count, check_number
from nnklearn._util.pieces import pieces
from nnklearn._util.records import record
from nnklearn._util.types import Floats, Ints, Mask

__all__ = [
    "AsymptoticExcess",
    "BayesError",
    "ExcessRisk",
    "Generalization",
    "asymptotic_excess",
    "cover_hart",
    "deviation",
    "deviation_probability",
    "excess_risk",
    "generalization",
]


def deviation_probability(epsilon: float, *, n_rows: int, size: float, gamma: float) -> float:
    """Bound the probability that the leave-one-out error is more than ε from the true error.

    This is Theorem 2. The bound is 2 exp(−Nε²/18) + 6 exp(−Nε³ / (108 · size · (2 + γ))).

    Parameters
    ----------
    epsilon : float
        The difference ε between the two errors.
    n_rows : int
        The number of training rows, N.
    size : float
        The number of neighbours that vote: k for kNN, and for NNK the mean number with any weight.
    gamma : float
        The largest number of distinct points that can share one nearest neighbour, γ.

    Returns
    -------
    float
        The bound. If it is 1 or more, it says nothing.
    """
    epsilon, n = check_number(epsilon, "epsilon"), check_count(n_rows, "n_rows")
    scale = 108 * check_number(size, "size", ends="()") * (2 + check_number(gamma, "gamma"))
    square = epsilon * epsilon
    return 2 * math.exp(-n * square / 18) + 6 * math.exp(-n * square * epsilon / scale)


def deviation(confidence: float, *, n_rows: int, size: float, gamma: float) -> float:
    """Bound the difference between the leave-one-out error and the true error.

    This is the ε at which `deviation_probability` equals 1 − confidence.

    Parameters
    ----------
    confidence : float
        The probability with which the bound must hold.
    n_rows : int
        The number of training rows, N.
    size : float
        The number of neighbours that vote: k for kNN, and for NNK the mean number with any weight.
    gamma : float
        The largest number of distinct points that can share one nearest neighbour, γ.

    Returns
    -------
    float
        The bound ε. If it is 1 or more, it says nothing.
    """
    allowed = 1 - check_number(confidence, "confidence", 0, 1, ends="()")

    def excess(epsilon: float) -> float:
        return deviation_probability(epsilon, n_rows=n_rows, size=size, gamma=gamma) - allowed

    high = 1.0
    while excess(high) > 0:
        high *= 2
    return float(brentq(excess, 0, high))


@record
class Generalization:
    """Theorem 2's bound for one data set, beside an ordinary confidence interval.

    Attributes
    ----------
    risk : float
        The leave-one-out error rate.
    epsilon : float
        The bound. With probability `confidence`, the true error is within this of `risk`.
    vacuous : bool
        Whether risk ± epsilon covers the whole range from 0 to 1.
    interval : ndarray of shape (2,)
        The approximate interval that `leave_one_out` gives, which is far narrower.
    confidence, n_rows, size, gamma
        The arguments that were passed to `deviation`. The last three were measured on the data.
    """

    risk: float
    epsilon: float
    vacuous: bool
    interval: Floats
    confidence: float
    n_rows: int
    size: float
    gamma: int


def generalization(
    classifier: PredictingEstimator, X: RowsLike, y: ArrayLike, *, confidence: float = 0.95
) -> Generalization:
    """Bound how far a classifier's leave-one-out error may be from its true error (Theorem 2).

    The theorem's γ is the largest number of distinct points that could share a nearest neighbour.
    This uses the largest number of rows of X that do share one. That is smaller, so the true bound
    is if anything wider.

    Parameters
    ----------
    classifier : NNKClassifier or KNeighborsClassifier
        The classifier. For kNN, the theorem's form for kNN is used.
    X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
        The training rows.
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        Their labels.
    confidence : float, default=0.95
        The probability with which the bound must hold.

    Returns
    -------
    Generalization
        The bound, and the quantities that it was computed from.
    """
    model = unfitted_copy(classifier)
    predictor, own_rows = predictor_over(model, X, y)[0], Queries(name="X", progress=model.progress)
    if predictor.targets.classes is None:
        raise ValueError(
            "generalization needs a classifier, since Theorem 2 is about classifiers only."
        )
    confidence = check_number(confidence, "confidence", 0, 1, ends="()")
    ((outputs, counts),) = left_out_outputs(predictor, own_rows, [model.n_neighbors])
    result = summary(predictor.targets, outputs, None, None, confidence)
    risk, n_rows = result["risk"], len(counts)
    size = float(counts.mean())
    if isinstance(model, KNeighborsPredictor):
        size = check_count(model.n_neighbors, "n_neighbors")

    # Copies count as one point, so a row's nearest neighbour is sought outside its own copies.
    first = predictor.searcher.first_copies()
    if not first.any():
        raise ValueError("All the rows of X are identical, so none has a distinct neighbour.")
    pieces_found = each_candidates(predictor.searcher, own_rows._replace(groups=first), 1)
    nearest = first[np.concatenate([found.indices[:, 0] for _, found in pieces_found])]
    gamma = int(np.bincount(nearest[np.unique(first)]).max())
    epsilon = deviation(confidence, n_rows=n_rows, size=size, gamma=gamma)
    return Generalization(
        risk=risk,
        epsilon=epsilon,
        vacuous=epsilon >= max(risk, 1 - risk),
        interval=result["interval"],
        confidence=confidence,
        n_rows=n_rows,
        size=size,
        gamma=gamma,
    )


@record
class ExcessRisk:
    """Theorem 1's bound on NNK's mean squared error, and the four terms that make it up.

    The error is E(η̂ − η)², where η is the mean target at a point and η̂ is NNK's estimate of it. A
    row's *polytope* is the set of its neighbours that have any weight. A, a, A′ and a′ are the
    constants of smoothness that `excess_risk` was given.

    Attributes
    ----------
    total : float
        The bound, which is the sum of the four terms.
    vacuous : bool
        Whether the bound is 1 or more. Every estimate between 0 and 1 meets such a bound.
    extrapolation : float
        The first term: the share of the rows that lie outside the convex hull of their nearest
        rows.
    bias : float
        The second term, A² δ^(2a).
    variance : float
        The third term, 2 A′ δ^(a′) / (size + 1).
    noise : float
        The fourth term, 2 E(Y − η)² / (size + 1).
    size : float
        The mean number of rows in a polytope.
    diameter : float
        δ, the largest diameter of a polytope in the kernel's space, among the rows inside their
        hulls.
    """

    total: float
    vacuous: bool
    extrapolation: float
    bias: float
    variance: float
    noise: float
    size: float
    diameter: float


def _unit_targets(y: ArrayLike, n_rows: int) -> Floats:
    values = checked_values(y, n_rows)
    if values.ndim != 1 or values.min() < 0 or values.max() > 1:
        raise ValueError(
            "y must have one target for each row, within [0, 1], as the theory assumes."
        )
    return values


def _noise(rows: Table, values: Floats, n_jobs: int | None) -> float:
    """Estimate E(Y − η)² as half the mean squared difference from the nearest row's target.

    A row's own copies would show no noise, and nor would the first of sorted rows that tie.
    """
    rows = as_rows(rows)
    order = shuffled_by_value(row_keys(rows), values)
    rows, values = rows[order], values[order]
    searcher = searcher_of(Index(rows, copy=False, n_jobs=n_jobs))
    nearest = searcher.nearest(Queries(None, "X", as_groups(units_of(rows, values))), 1).indices
    return float(np.mean((values - values[nearest[:, 0]]) ** 2) / 2)


def _enclosed(rows: Floats, indices: Ints) -> Mask:
    """Return whether each row is a convex combination of its candidates.

    min ‖Σθ (candidate − row)‖² + (Σθ − 1)² is an NNK problem, whose minimum 1 − Σθ is 0 just then.
    """
    inside, k = [], indices.shape[1]
    for piece in pieces(len(rows), 8 * k * (k + rows.shape[1])):
        offsets = rows[indices[piece]] - rows[piece, None]
        offsets /= np.maximum(np.abs(offsets).max(axis=(1, 2), keepdims=True), 1e-300)
        theta = solve_nnk(offsets @ offsets.transpose(0, 2, 1) + 1, np.ones(offsets.shape[:2]))
        inside.append(theta.sum(axis=1) > 1 - 1e-9)
    return np.concatenate(inside)


def excess_risk(
    X: RowsLike,
    y: ArrayLike,
    *,
    mean_smoothness: tuple[float, float],
    variance_smoothness: tuple[float, float],
    n_neighbors: int = 50,
    kernel: str = "gaussian",
    bandwidth: Bandwidth = "global",
    n_jobs: int | None = None,
) -> ExcessRisk:
    """Bound NNK's mean squared error in estimating the mean target (Theorem 1).

    Each row stands in for a query, with the other rows as the training data. Two terms of the bound
    have to be estimated, and both estimates err on the high side. The *extrapolation* is the share
    of the rows that lie outside the convex hull of their nearest rows. It is measured in the input
    space, since in the kernel's space all points lie on a sphere and none is inside a hull. The
    *noise* is taken as half the mean squared difference between a row's target and that of its
    nearest row.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_columns)
        The rows.
    y : array-like of shape (n_rows,), within [0, 1]
        Their targets.
    mean_smoothness : (A, a)
        Two constants that you assume of the mean target η: if x and x′ are δ apart in the kernel's
        space, then |η(x) − η(x′)| ≤ A · δ^a.
    variance_smoothness : (A′, a′)
        The same two constants for the variance of the target.
    n_neighbors : int, default=50
        How many of the nearest rows NNK chooses among. These are called a query's candidates.
    kernel : {"gaussian", "cosine", "laplacian", "precomputed"} or callable, default="gaussian"
        The measure of similarity between two rows. See `nnk_neighbors`.
    bandwidth : {"local", "global"} or float, default="global"
        The width σ of the kernel. The bound shrinks as rows are added only if all the rows share
        one σ, so the default is not "local".
    n_jobs : int or None, default=None
        The number of threads. None uses every core.

    Returns
    -------
    ExcessRisk
        The bound and its terms.
    """
    constant, power = (check_number(value, "mean_smoothness") for value in mean_smoothness)
    other_constant, other_power = (
        check_number(v, "variance_smoothness") for v in variance_smoothness
    )
    rows = dense_values(rows_of(X, "X"), "X")
    values = _unit_targets(y, len(rows))
    found = nnk_neighbors(
        X, n_neighbors=n_neighbors, kernel=kernel, bandwidth=bandwidth, n_jobs=n_jobs
    )
    inside = _enclosed(rows, found.indices)
    size = float(found.size.mean())
    diameter = float(found.diameter[inside].max() if inside.any() else found.diameter.max())
    terms = {
        "extrapolation": float(1 - inside.mean()),
        "bias": constant**2 * diameter ** (2 * power),
        "variance": 2 * other_constant * diameter**other_power / (size + 1),
        "noise": 2 * _noise(rows, values, n_jobs) / (size + 1),
    }
    total = sum(terms.values())
    return ExcessRisk(total=total, vacuous=total >= 1, size=size, diameter=diameter, **terms)


@record
class AsymptoticExcess:
    """How much worse than the best possible predictor NNK can remain, given unlimited rows.

    Attributes
    ----------
    regression : float
        The bound of Corollary 1.1 on the excess mean squared error. It is the noise, E(Y − η)².
    classification : float
        The bound of Corollary 1.2 on the excess error rate, for targets that are 0 or 1. It is
        twice the square root of the noise.
    vacuous : bool
        Whether `classification` is ½ or more. Tossing a coin meets such a bound.
    """

    regression: float
    classification: float
    vacuous: bool


def asymptotic_excess(X: RowsLike, y: ArrayLike, *, n_jobs: int | None = None) -> AsymptoticExcess:
    """Bound how much worse than the best possible predictor NNK can remain, given unlimited rows.

    These are Corollaries 1.1 and 1.2. The noise in the targets is estimated as in `excess_risk`.

    Parameters
    ----------
    X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
        The rows.
    y : array-like of shape (n_rows,), within [0, 1]
        Their targets.
    n_jobs : int or None, default=None
        The number of threads. None uses every core.

    Returns
    -------
    AsymptoticExcess
        The bounds for regression and for classification.
    """
    rows = rows_of(X, "X")
    noise = _noise(rows, _unit_targets(y, rows.shape[0]), n_jobs)
    excess = 2 * math.sqrt(noise)
    return AsymptoticExcess(regression=noise, classification=excess, vacuous=excess >= 0.5)


@record
class BayesError:
    """An interval for the Bayes error: the lowest error rate that any classifier can reach.

    Attributes
    ----------
    lower, upper : float
        The ends of the interval.
    vacuous : bool
        Whether the nearest-neighbour rule does no better than guessing, so that the interval says
        nothing.
    """

    lower: float
    upper: float
    vacuous: bool


def cover_hart(error: float, *, n_classes: int = 2) -> BayesError:
    """Bound the lowest possible error rate, given the error rate of kNN with k = 1.

    Cover and Hart showed that R* ≤ R ≤ R* (2 − R* · C / (C − 1)), where R is that error rate, R* is
    the lowest possible one, and C is the number of classes. This solves the inequalities for R*.
    They hold in the limit of unlimited rows. With few rows R is larger, and so `lower` is too high.

    Parameters
    ----------
    error : float
        The error rate R, as `leave_one_out` measures it.
    n_classes : int, default=2
        The number of classes, C.

    Returns
    -------
    BayesError
        The interval for R*.

    Examples
    --------
    >>> from nnklearn import bounds
    >>> bounds.cover_hart(0.18)
    BayesError(lower=0.1, upper=0.18, vacuous=False)
    """
    error = check_number(error, "error", 0, 1, ends="[]")
    chance = 1 - 1 / check_count(n_classes, "n_classes", least=2)
    if error >= chance:
        return BayesError(lower=0.0, upper=chance, vacuous=True)
    return BayesError(
        lower=chance * (1 - math.sqrt(1 - error / chance)), upper=error, vacuous=False
    )
