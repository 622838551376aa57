"""The theory of NNK and kNN, evaluated on data.

Theorems and corollaries are those of Shekkizhar and Ortega, "Revisiting local neighborhood methods
in machine learning". They are reported as they stand. At ordinary sizes most say nothing, and their
`vacuous` attribute is then True.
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
    """Return Theorem 2's bound on P(|leave-one-out error − true error| > ε).

    From 1 up it is vacuous. It is 2 exp(−Nε²/18) + 6 exp(−Nε³ / (108 · size · (2 + γ))).

    Parameters
    ----------
    epsilon : float
    n_rows : int
    size : float
        The mean polytope size for NNK, and k for kNN.
    gamma : float
        The most distinct points that share a nearest neighbour.

    Returns
    -------
    float
    """
    epsilon, n = check_number(epsilon, "epsilon"), check_count(n_rows, "n_rows")
    scale = 108 * check_number(size, "size", ends="()") * (2 + check_number(gamma, "gamma"))
    square = epsilon * epsilon
    return 2 * math.exp(-n * square / 18) + 6 * math.exp(-n * square * epsilon / scale)


def deviation(confidence: float, *, n_rows: int, size: float, gamma: float) -> float:
    """Return the ε at which `deviation_probability` is 1 − confidence. From 1 up it is vacuous.

    Parameters
    ----------
    confidence : float
    n_rows : int
    size : float
        The mean polytope size for NNK, and k for kNN.
    gamma : float
        The most distinct points that share a nearest neighbour.

    Returns
    -------
    float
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
    """Theorem 2 on a data set, beside an interval that is of use.

    Attributes
    ----------
    risk : the leave-one-out error
    epsilon : with probability `confidence`, the true error is within this of `risk`
    vacuous : whether risk ± epsilon covers all of [0, 1]
    interval : the approximate interval of `leave_one_out`
    n_rows, size, gamma : the measured arguments of `deviation` and `deviation_probability`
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
    """Evaluate Theorem 2 for an `NNKClassifier`, or its kNN form for a `KNeighborsClassifier`.

    γ is the most distinct rows that share a nearest neighbour in `X`. The theorem means the most
    that could, which is larger, so the bound is if anything flattered.

    Parameters
    ----------
    classifier : NNKClassifier or KNeighborsClassifier
    X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
    confidence : float, default=0.95

    Returns
    -------
    Generalization
    """
    model = unfitted_copy(classifier)
    predictor, own_rows = predictor_over(model, X, y)[0], Queries(name="X", progress=model.progress)
    if predictor.targets.classes is None:
        raise ValueError("Theorem 2 is about classifiers.")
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
        raise ValueError("All the rows are identical.")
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
    """Theorem 1's bound on E(η̂ − η)², and its four terms.

    Attributes
    ----------
    total : their sum
    vacuous : whether that is 1 or more, which holds for any estimate in [0, 1]
    extrapolation : the share of rows outside the convex hull of their candidates
    bias : A² δ^(2a)
    variance : 2 A′ δ^(a′) / (size + 1)
    noise : 2 E(Y − η)² / (size + 1)
    size : the mean polytope size
    diameter : δ, the largest kernel-space diameter of an enclosed row's polytope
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
        raise ValueError("The theory needs one target a row, within [0, 1].")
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
    """Evaluate Theorem 1, each row standing in for a query with the others as training data.

    Two terms are estimated. *Extrapolation* is the share of rows outside the convex hull of their
    candidates, in the input space: in kernel space all points lie on a sphere, and none is inside.
    *Noise* comes from half the mean squared difference between a row's target and its nearest
    row's. Both err on the high side.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_columns)
    y : array-like of shape (n_rows,), within [0, 1]
    mean_smoothness : (A, a)
        |η(x) − η(x′)| ≤ A · δ^a for the conditional mean η, at kernel-space distance δ.
    variance_smoothness : (A′, a′)
        The same for the conditional variance.
    n_neighbors : int, default=50
        The most candidates a query gets.
    kernel : {"gaussian", "cosine", "laplacian", "precomputed"} or callable, default="gaussian"
        As in `nnk_neighbors`.
    bandwidth : {"local", "global"} or float, default="global"
        σ. Diameters shrink with more rows only under one σ for all.
    n_jobs : int or None, default=None
        Threads. None uses every core.

    Returns
    -------
    ExcessRisk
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
    """How far NNK can stay above the Bayes risk as the rows grow without end.

    Attributes
    ----------
    regression : Corollary 1.1, in mean squared error: the noise E(Y − η)²
    classification : Corollary 1.2, in error rate, for targets 0 and 1: twice the noise's root
    vacuous : whether `classification` is ½ or more, which a coin achieves
    """

    regression: float
    classification: float
    vacuous: bool


def asymptotic_excess(X: RowsLike, y: ArrayLike, *, n_jobs: int | None = None) -> AsymptoticExcess:
    """Evaluate Corollaries 1.1 and 1.2, with the noise estimated as in `excess_risk`.

    Parameters
    ----------
    X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
    y : array-like of shape (n_rows,), within [0, 1]
    n_jobs : int or None, default=None
        Threads. None uses every core.

    Returns
    -------
    AsymptoticExcess
    """
    rows = rows_of(X, "X")
    noise = _noise(rows, _unit_targets(y, rows.shape[0]), n_jobs)
    excess = 2 * math.sqrt(noise)
    return AsymptoticExcess(regression=noise, classification=excess, vacuous=excess >= 0.5)


@record
class BayesError:
    """An interval for the least error that any classifier can reach.

    It is `vacuous` where the 1-NN rule does no better than guessing.
    """

    lower: float
    upper: float
    vacuous: bool


def cover_hart(error: float, *, n_classes: int = 2) -> BayesError:
    """Invert Cover and Hart's R* ≤ R ≤ R* (2 − R* · C / (C − 1)) for the 1-NN error R.

    That holds as the rows grow without end. With few rows R is larger, and `lower` is too high.

    Parameters
    ----------
    error : float
    n_classes : int, default=2

    Returns
    -------
    BayesError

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
