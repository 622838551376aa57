"""How much the curves, the trees and the rows count, as fitted on the held-out rows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.special import log_softmax

from nnklearn._learn.training import OutputLayout
from nnklearn._util.saved_forms import saved_as
from nnklearn._util.types import Array, Floats, Ints

# The precision of the Gaussian prior that holds each coefficient near its usual value.
_PRECISION = 5.0
# The rows' vote always counts, so that a row added later has an effect. On pure noise, that costs
# about 0.2% in error.
_LEAST_VOTE = 0.2
# The columns' effects count nearly in full, or the rows would be credited with them. On twelve
# regressions that cost 0.1% in error.
_LEAST_TOTAL = 0.9
# Where the vote cancels most of the score, the held-out rows say little of the score's size. A
# larger one would then mislead on queries that have no rows near them.
_MOST_TOTAL = 1.3

Bounds = Sequence[tuple[float, float]]


class Evidence(NamedTuple):
    """What is known of the held-out rows, each under its own fold's model.

    A score has two parts, such as what the curves say and what the trees say.
    """

    parts: Floats  # (rows, scores, 2)
    observed: Floats  # (rows, scores): the vote.
    matrix: Array  # The weights, from each held-out row to the points that vote for it.
    # The parts of those points' scores. It is empty if only the prior is expected of each point.
    around: Floats


@saved_as("blend", "shares", "linear", "ratio", "tilt", "floor")
class Blend(NamedTuple):
    """Each output's coefficients. With V the vote, and E what the scores expect of the same rows:

    value = score + linear · (V − E)
    logit = (1 + tilt) · prior + score + linear · (V − E) + ratio · log((V + floor) / (E + floor))
    """

    shares: Floats  # (outputs, 2): the score is the sum of its parts times these.
    linear: Floats
    ratio: Floats
    tilt: Floats
    floor: float

    @classmethod
    def of_votes(cls, outputs: OutputLayout) -> "Blend":
        """Return the blend that takes the votes as they are, for a model whose scores are 0."""
        none = np.zeros(len(outputs.slices))
        return cls(np.c_[none, none], none + (not outputs.classifies), none + 1, none, 0.01)

    def scores(self, outputs: OutputLayout, parts: Floats) -> Floats:
        shares = self.shares[outputs.owners]
        return parts[..., 0] * shares[:, 0] + parts[..., 1] * shares[:, 1]

    def vote(self, outputs: OutputLayout, shares: Floats) -> Floats:
        """Return what V adds, or what E takes away. The result rises with `shares`."""
        linear = self.linear[outputs.owners] * shares
        if not outputs.classifies:
            return linear
        return linear + self.ratio[outputs.owners] * np.log(shares + self.floor)


def _minimum(
    loss: Callable[[Floats], tuple[float, Floats]],
    usual: list[float],
    bounds: Bounds,
    units: Floats,
) -> Floats:
    """Minimise the loss plus the prior. The search runs in `units` that condition it better."""

    def penalised(scaled: Floats) -> tuple[float, Floats]:
        x = scaled * units
        (value, gradient), away = loss(x), x - usual
        return value + _PRECISION / 2 * float(away @ away), (gradient + _PRECISION * away) * units

    limits = np.array(bounds) / units[:, None]
    found = optimize.minimize(penalised, usual / units, jac=True, bounds=limits, tol=1e-7)
    return np.asarray(found.x * units)


def _for_values(found: Evidence, truth: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Fit one output of values. Return its coefficients, and each row's loss.

    The shares of the two parts are fitted as `total` · (1 − `of_trees`, `of_trees`).
    """
    parts, observed = found.parts[:, 0], found.observed[:, 0]
    around = found.matrix @ found.around[:, 0]

    def errors_and_slopes(x: Floats) -> tuple[Floats, Floats]:
        total, of_trees, vote = x
        mix, adjusted = np.array([1 - of_trees, of_trees]), parts - vote * around
        slopes = adjusted @ mix, total * adjusted @ [-1, 1], observed - total * around @ mix
        return total * slopes[0] + vote * observed - truth, np.column_stack(slopes)

    # Rows with gross errors are weighed as by Huber's loss, lest one of them decide.
    trees = float(parts[:, 1].any())
    usual = [1, trees / 2, 0.5]
    sizes = np.abs(errors_and_slopes(np.array(usual))[0])
    gross = 6 * sizes.mean() + 1e-12
    weights = weights * gross / np.maximum(sizes, gross)

    def loss(x: Floats) -> tuple[float, Floats]:
        errors, slopes = errors_and_slopes(x)
        total = weights @ errors**2 + 1e-9
        return len(truth) / 2 * np.log(total), len(truth) / total * (weights * errors) @ slopes

    x = _minimum(
        loss, usual, [(_LEAST_TOTAL, _MOST_TOTAL), (0, trees), (_LEAST_VOTE, 2)], np.ones(3)
    )
    return np.array([x[0] * (1 - x[1]), x[0] * x[1], x[2], 0, 0]), errors_and_slopes(x)[0] ** 2


def _for_classes(
    found: Evidence, labels: Ints, weights: Floats, prior: Floats, floor: float
) -> tuple[Floats, Floats]:
    """Fit one output of classes. Return its coefficients, and each row's loss."""
    lines, observed = np.arange(len(labels)), found.observed

    def fit(terms: Floats, usual: list[float], bounds: Bounds) -> tuple[Floats, Floats]:
        flat = terms.reshape(len(terms), -1)

        def logarithms(x: Floats) -> Floats:
            return np.asarray(log_softmax(prior + (x @ flat).reshape(observed.shape), axis=1))

        # Half a row of doubt, spread as the prior is, keeps a perfect score from being certain.
        doubt = 0.5 / (weights.sum() + 1)
        wanted = np.outer(weights, doubt * np.exp(prior))
        wanted[lines, labels] += (1 - doubt) * weights

        def loss(x: Floats) -> tuple[float, Floats]:
            found = logarithms(x)
            slopes = np.exp(np.maximum(found, -40)) * weights[:, None] - wanted
            return -float((wanted * found).sum()), flat @ slopes.ravel()

        x = _minimum(loss, usual, bounds, 1 / np.maximum(terms.std(axis=2).mean(axis=1), 0.1))
        return x, -logarithms(x)[lines, labels]

    parts = np.moveaxis(found.parts, 2, 0)
    usual = [0.5, 0.5] if parts[1].any() else [0.5, 0]
    x = fit(parts, usual, [(0, np.inf)] * 2)[0] if len(found.around) else np.zeros(2)
    tilt = np.broadcast_to(prior - prior.mean(), observed.shape)
    # What is expected of the rows depends on the shares in turn, so the last round keeps the shares
    # fixed.
    for held in (False, False, True) if len(found.around) else (False,):
        expected = np.exp(log_softmax(prior + found.around @ x[:2], axis=1))
        expected = found.matrix @ expected if len(found.around) else np.exp(prior)
        votes = observed - expected, np.log((observed + floor) / (expected + floor))
        shares = [(share, share) if held else (0, np.inf) for share in x[:2]]
        bounds = [*shares, (0, np.inf), (_LEAST_VOTE, np.inf), (-0.9, np.inf)]
        x, losses = fit(np.stack([*parts, *votes, tilt]), [*usual, 0.3, 0.3, 0], bounds)
    return x, losses


def fitted_blend(
    found: Evidence, outputs: OutputLayout, prior: Floats, targets: Array, weights: Floats
) -> tuple[Blend, Floats]:
    """Fit the blend of every output. Also return each held-out row's loss."""
    # The floor is about the weight of one row, or less where a class is seldom among the rows.
    floor, fits = 0.05 * min(1, 10 / outputs.n_classes.max(initial=1)) ** 0.5, []
    for number, output in enumerate(outputs.slices):
        parts, observed, matrix, around = found
        own = Evidence(parts[:, output], observed[:, output], matrix, around[:, output])
        if outputs.classifies:
            fits.append(_for_classes(own, targets[:, number], weights, prior[output], floor))
        else:
            fits.append(_for_values(own, outputs.numeric(targets)[:, number], weights))
    x, losses = (np.array(by_output) for by_output in zip(*fits, strict=True))
    return Blend(x[:, :2], x[:, 2], x[:, 3], x[:, 4], floor), losses.sum(axis=0)
