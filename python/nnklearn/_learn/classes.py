"""From the evidence to calibrated probabilities: a softmax over a few scores for each class.

Every class shares the scores' coefficients, so a class may have one row, or come after `fit`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from nnklearn._learn.views import CANDIDATES, Evidence
from nnklearn._util.types import Floats, Ints, Mask

_DEEPEST = 30.0  # No class's logit is further below the best, so no probability is 0.
_VOTE_FLOOR = 0.01
_PRECISION = 2.0  # Of the prior that holds the coefficients near their usual values.
_NEWTON_STEPS = 30


class Score(NamedTuple):
    term: str  # What `explain` calls it.
    usual: float
    values: Floats


def _centred(values: Floats, present: Mask) -> Floats:
    return np.where(
        present,
        values - (values * present).sum(1, keepdims=True) / present.sum(1, keepdims=True),
        0,
    )


def _scores(roles: Sequence[Evidence], ridges: Sequence[int], output: slice) -> list[Score]:
    """Roles come in pairs that share a trend."""
    prior = roles[0]["prior"][:, output]
    log_prior, share = np.log(np.where(prior > 0, prior, 1)), 1 / len(roles)
    scores = [Score("prior", 0, log_prior)]
    for number, (found, ridge) in enumerate(zip(roles, ridges, strict=True)):
        votes = found["votes"][:, ridge, output]
        candidates = np.log(found["candidates"][:, output] + 0.5 / CANDIDATES)
        scores += [
            Score("votes", 0.3 * share, votes),
            Score("votes", 0.5 * share, np.log(votes + _VOTE_FLOOR)),
            Score("candidates", 0.2 * share, candidates),
            Score("trend", 0, found["shifts"][:, ridge, output]),
        ]
        if number % 2 == 0:
            logits = np.where(prior > 0, found["trend"][:, output] + log_prior, -np.inf)
            logits = np.where(prior > 0, log_softmax(logits, axis=1), 0)
            floored = np.log(np.exp(logits) + 0.1 / (prior > 0).sum(axis=1, keepdims=True))
            scores += [
                Score("class_mean", 0, logits),
                Score("class_mean", 0.5 * share, floored),
                Score("class_mean", 0, 10 * found["cosines"][:, output]),
            ]
    return [one._replace(values=_centred(one.values, prior > 0)) for one in scores]


def _fitted(
    scores: list[Score], present: Mask, labels: Ints, weights: Floats, start: Floats | None
) -> tuple[Floats, Floats]:
    """By Newton's method: the coefficients, and each row's log-loss."""
    values, usual = np.stack([one.values for one in scores]), np.array([s.usual for s in scores])
    rows, flat = np.arange(len(labels)), values.reshape(len(scores), -1)
    weights = weights * present[rows, labels]
    # Half a row of doubt, spread evenly, keeps a perfect score from promising certainty. The
    # scores are centred, so it adds nothing to their expected values.
    expected = (1 - 0.5 / (weights.sum() + 1)) * values[:, rows, labels] @ weights
    barred = np.where(present, 0, -np.inf)

    def evaluate(coefficients: Floats) -> tuple[float, Floats]:
        logits = (coefficients @ flat).reshape(present.shape) + barred
        peaks = logits.max(axis=1)
        powers = np.exp(np.maximum(logits - peaks[:, None], -_DEEPEST))
        totals = powers.sum(axis=1)
        loss = weights @ (np.log(totals) + peaks) - coefficients @ expected
        return loss + _PRECISION / 2 * np.square(coefficients - usual).sum(), powers / totals[
            :, None
        ]

    coefficients = usual if start is None else start
    loss, probabilities = evaluate(coefficients)
    for _ in range(_NEWTON_STEPS):
        means = np.einsum("fic,ic->fi", values, probabilities)
        gradient = means @ weights - expected + _PRECISION * (coefficients - usual)
        rooted = (values - means[..., None]) * np.sqrt(probabilities * weights[:, None])
        rooted = rooted.reshape(flat.shape)
        curvature = rooted @ rooted.T + _PRECISION * np.eye(len(usual))
        step = np.linalg.lstsq(curvature, gradient, rcond=1e-15)[0]
        if step @ gradient < 0.05:
            break
        for size in 0.4 ** np.arange(25):
            if (tried := evaluate(coefficients - size * step))[0] < loss:
                coefficients, (loss, probabilities) = coefficients - size * step, tried
                break
        else:
            break
    return coefficients, -np.log(probabilities[rows, labels]) * present[rows, labels]


@dataclass(frozen=True)
class Softmax:
    """`blends` has each role's share for each of its ridges, and sums to 1."""

    blends: Floats
    coefficients: Floats  # (outputs, scores)

    @classmethod
    def untuned(cls, n_outputs: int) -> "Softmax":
        """Probabilities in proportion to the votes, above their floor."""
        return cls(np.ones((1, 1)), np.tile(np.eye(8)[2], (n_outputs, 1)))

    @classmethod
    def fitted(
        cls,
        roles: Sequence[Evidence],
        outputs: list[slice],
        labels: Ints,
        weights: Floats,
        tune: bool = True,
    ) -> tuple["Softmax", Floats]:
        """With each row's loss. Each role's ridge is chosen in turn."""

        def attempt(ridges: list[int], starts: Sequence[Floats | None]) -> tuple[Floats, Floats]:
            fits = [
                _fitted(_scores(roles, ridges, one), roles[0]["prior"][:, one] > 0, y, weights, at)
                for one, y, at in zip(outputs, labels.T, starts, strict=True)
            ]
            return np.array([fit[0] for fit in fits]), np.sum([fit[1] for fit in fits], axis=0)

        n_ridges = roles[0]["votes"].shape[1]
        ridges = [n_ridges // 2] * len(roles)
        coefficients, losses = attempt(ridges, [None] * len(outputs))
        for role in range(len(roles) * tune):
            for ridge in (0, n_ridges - 1):
                other = [*ridges[:role], ridge, *ridges[role + 1 :]]
                tried = attempt(other, list(coefficients))
                if weights @ tried[1] < weights @ losses - 0.5:
                    ridges, (coefficients, losses) = other, tried
                    break
        # A role counts in an explanation as far as its votes count in the softmax.
        terms = [score.term for score in _scores(roles, ridges, outputs[0])]
        votes = coefficients[:, np.array(terms) == "votes"].reshape(len(outputs), len(roles), -1)
        says = np.maximum(votes.sum(axis=2), 0).mean(axis=0) + 1e-3
        return cls(np.eye(n_ridges)[ridges] * (says / says.sum())[:, None], coefficients), losses

    def terms(self, roles: Sequence[Evidence], number: int, output: slice) -> dict[str, Floats]:
        """The parts of one output's logits, from evidence under the chosen ridges alone."""
        terms: dict[str, Floats] = {}
        scores = _scores(roles, [0] * len(roles), output)
        for score, coefficient in zip(scores, self.coefficients[number], strict=True):
            terms[score.term] = terms.get(score.term, 0) + coefficient * score.values
        return terms


def probabilities_of(logits: Floats, present: Mask) -> Floats:
    logits = np.where(present, logits, -np.inf)
    powers = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -_DEEPEST))
    return powers / powers.sum(axis=1, keepdims=True)
