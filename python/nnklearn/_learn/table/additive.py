"""The additive fit: a sum of one curve a column, as a value or as the classes' logits."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, sparse
from scipy.linalg import lapack

from nnklearn._util.types import Array, Floats, Ints

_EVIDENCE_ROUNDS = 5
_LOGISTIC_STEPS = 12
_FEWEST_COORDINATES, _MOST_COEFFICIENTS = 32, 32_000  # A softmax has coordinates × classes.


class Sample(NamedTuple):
    """Rows to learn from. The features and targets are centred, and the weights' mean is 1."""

    features: Array
    targets: Array
    weights: Array
    groups: Ints | None


class Additive(NamedTuple):
    coefficients: Floats
    left_out: Floats  # Each row's prediction from the others.
    # With features @ root.T as coordinates, the penalised problem has the identity for a Hessian.
    root: Floats
    ridges: Floats  # The penalty, as a matrix in those coordinates.


def additive_fit(sample: Sample, owners: Ints, smooth: Floats) -> Additive:
    """Fit a ridge regression, with each owner's ridge set by MacKay's rule for the evidence.

    A feature's *owner* is the table's column that it was made from.

    The columns of `smooth` are sums of one owner's features, with ridges of their own, so a
    straight line costs less than a bent one.
    """
    roots = np.sqrt(sample.weights)[:, None]
    features, targets = sample.features * roots.astype(np.float64), sample.targets * roots
    (n_rows, n_targets), n_owners = targets.shape, owners[-1] + 1
    spanning = sparse.csr_array(np.vstack([np.eye(len(owners)), smooth.T]))
    gram = spanning @ (spanning @ (features.T @ features)).T
    moments, total = spanning @ (features.T @ targets), np.square(targets).sum()
    sets = np.append(owners, n_owners + np.arange(smooth.shape[1]))
    is_smooth = np.arange(sets[-1] + 1) >= n_owners
    variances, noise = np.where(is_smooth, 0.3 / n_owners, 0.3 / len(owners)), 0.5
    for _ in range(_EVIDENCE_ROUNDS):
        ridges = np.maximum(noise / variances[sets], 1e-9 * n_rows)
        root, _ = lapack.dtrtri(linalg.cholesky(gram + np.diag(ridges), lower=True), lower=1)
        solution = root.T @ (root @ moments)
        determined = np.maximum(1 - np.einsum("ij,ij->j", root, root) * ridges, 0)
        # Half an observation pulls each variance to the others', so that none collapses.
        for kind in (is_smooth, ~is_smooth):
            variances[kind] = np.exp(np.log(variances[kind]).sum() / max(kind.sum(), 1))
        sizes = np.bincount(sets, np.square(solution).sum(axis=1)) + 0.5 * variances
        variances = sizes / (n_targets * np.bincount(sets, determined) + 0.5)
        error = total - (solution * (2 * moments - gram @ solution)).sum()
        noise = max(error / (n_targets * max(n_rows - determined.sum(), 1)), 1e-5)
    rooted, root = (root * np.sqrt(ridges)).astype(np.float32), root @ spanning
    spread = features.astype(np.float32) @ root.T.astype(np.float32)
    leverage = np.minimum(np.einsum("ij,ij->i", spread, spread), 0.99)
    coefficients = spanning.T @ solution
    errors = (sample.targets - sample.features @ coefficients) / (1 - leverage)[:, None]
    return Additive(coefficients, sample.targets - errors, root, rooted @ rooted.T)


def _reduced(sample: Sample, fit: Additive, labels: Ints, n_classes: int) -> Additive:
    """With many classes, keep only the coordinates along which the classes' means differ most."""
    if len(fit.root) <= (count := max(_FEWEST_COORDINATES, _MOST_COEFFICIENTS // n_classes)):
        return fit
    roots = np.sqrt(np.bincount(labels, sample.weights))[labels]
    members = sparse.csr_array((sample.weights / roots, (labels, np.arange(len(labels)))))
    means = (members @ sample.features) @ fit.root.T
    axes = linalg.eigh(means.T @ means)[1][:, -count:].astype(np.float32)
    return fit._replace(root=axes.T @ fit.root, ridges=axes.T @ fit.ridges @ axes)


def logistic_fit(
    sample: Sample, fit: Additive, labels: Ints, n_classes: int
) -> tuple[Floats, Floats]:
    """Fit a softmax's coefficients and intercepts, under the ridges of a fit to the indicators.

    A logit moves 1 / p(1 − p) times as far as its probability, so the ridges are scaled by the
    mean of p(1 − p), which is measured again after a first fit.
    """
    weights, lines = sample.weights.astype(np.float32), np.arange(len(labels))
    fit = _reduced(sample, fit, labels, n_classes)
    rows = np.c_[sample.features @ fit.root.T.astype(np.float32), 0 * weights + len(lines) ** -0.5]
    ridges = linalg.block_diag(fit.ridges, np.float32(1e-3 / len(lines)))
    shares = (np.bincount(labels, weights, n_classes) + 0.1) / (len(lines) + 0.1 * n_classes)
    # A rare class's logit has less curvature, so it takes longer steps.
    steps, prior = (shares**-0.5).astype(np.float32), np.log(shares, dtype=np.float32)

    def odds_under(found: Array) -> tuple[Array, Array]:
        """Return (classes, rows): the odds against the likeliest. Also the true class's logit."""
        logits = found.T @ rows.T
        logits += prior[:, None]
        logits -= logits.max(axis=0)
        own = logits[labels, lines]
        return np.exp(np.maximum(logits, -30, out=logits), out=logits), own

    def loss(flat: Floats, strength: float) -> tuple[float, Floats]:
        found = flat.reshape(-1, n_classes).astype(np.float32) * steps
        (errors, own), held = odds_under(found), strength * (ridges @ found)
        totals = errors.sum(axis=0)
        errors *= weights / totals
        errors[labels, lines] -= weights
        likelihood = (weights * (own - np.log(totals))).sum(dtype=float)
        value = (held * found).sum(dtype=float) / 2 - likelihood
        return value, (((errors @ rows).T + held) * steps).ravel().astype(float)

    flat = np.zeros(rows.shape[1] * n_classes)
    for _ in range(2):
        odds = odds_under((flat.reshape(-1, n_classes) * steps).astype(np.float32))[0]
        impurity = 1 - (np.einsum("ij,ij->j", odds, odds) / odds.sum(axis=0) ** 2).mean()
        options = {"jac": True, "method": "L-BFGS-B", "options": {"maxiter": _LOGISTIC_STEPS}}
        flat = optimize.minimize(loss, flat, (impurity / max(n_classes - 1, 1),), **options).x
    found = flat.reshape(-1, n_classes) * steps
    return fit.root.T @ found[:-1], prior + found[-1] * len(lines) ** -0.5
