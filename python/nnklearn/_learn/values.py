"""From the evidence to predicted values, and to the size of error to expect of each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from nnklearn._learn.views import Evidence
from nnklearn._util.types import Floats

_USUAL_SHIFT = 0.85  # The median, over 14 tables, of the best share of the shift to add.
_PRECISION = 10.0  # Of the prior that holds the blend near its usual value, in rows.
_MOST_TREND = 0.8  # The most that the trend alone may count, so that the polytopes always do.


def _non_negative(design: Floats, wanted: Floats) -> Floats:
    return np.asarray(nnls(design, wanted, maxiter=100 * design.shape[1])[0])


@dataclass(frozen=True)
class Blend:
    """A prediction is Σ blends·votes, plus a trend term.

    That term is Σ shifted·shifts + Σ pulls·(trend − the vote under the role's widest ridge).
    """

    blends: Floats  # (roles, ridges), summing to 1.
    shifted: Floats
    pulls: Floats

    @classmethod
    def untuned(cls) -> "Blend":
        return cls(np.ones((1, 1)), np.zeros((1, 1)), np.zeros((1, 1)))

    @classmethod
    def fitted(
        cls, roles: Sequence[Evidence], targets: Floats, weights: Floats
    ) -> tuple["Blend", Floats]:
        """The best convex mix of votes, shifted votes and trends; with each row's loss."""
        votes, shifts = (np.stack([r[name] for r in roles], 1) for name in ("votes", "shifts"))
        trends = np.stack([found["trend"] for found in roles], axis=1)[:, :, None]
        pulled = votes + _MOST_TREND * (trends - votes)
        experts = np.stack([votes, votes + shifts, pulled], axis=1)
        usual = np.zeros(experts.shape[1:4])
        usual[:2, :, votes.shape[2] // 2] = np.array([[1 - _USUAL_SHIFT], [_USUAL_SHIFT]]) / len(
            roles
        )
        errors = experts.reshape(len(targets), usual.size, -1) - targets[:, None]
        # Rows with gross errors are weighed as by Huber's loss, lest one of them decide.
        sizes = np.abs(usual.ravel() @ errors)
        gross = 6 * sizes.mean(axis=0) + 1e-12
        roots = np.sqrt(weights[:, None] * gross / np.maximum(sizes, gross))
        design = (errors * roots[:, None]).transpose(0, 2, 1).reshape(-1, usual.size)
        design /= np.sqrt(np.square(design @ usual.ravel()).mean()) + 1e-12
        # For shares s that sum to 1, the loss is ‖As‖². Minimising ‖At‖² + (Σt − 1)² over t ≥ 0
        # gives a multiple of the best s.
        prior = _PRECISION**0.5 * (np.eye(usual.size) - usual.reshape(-1, 1))
        factor = np.linalg.qr(np.vstack([design, prior]), mode="r") / np.sqrt(len(design))
        shares = _non_negative(np.vstack([factor, np.ones(usual.size)]), np.eye(usual.size + 1)[-1])
        shares /= shares.sum()
        mix = shares.reshape(usual.shape)
        losses = np.square(shares @ errors).mean(axis=1)
        return cls(mix.sum(axis=0), mix[1], _MOST_TREND * mix[2]), losses

    def parts(self, roles: Sequence[Evidence]) -> tuple[Floats, Floats]:
        """The vote and the trend term, from evidence under the ridges that have a share."""
        votes, terms = [], []
        for role, found in enumerate(roles):
            used = ridges_used(self.blends[role])
            votes.append(self.blends[role, used] @ found["votes"])
            pulls = self.pulls[role, used] @ (found["trend"][:, None] - found["votes"])
            terms.append(self.shifted[role, used] @ found["shifts"] + pulls)
        return np.sum(votes, axis=0), np.sum(terms, axis=0)


def ridges_used(blend: Floats) -> list[int]:
    return np.flatnonzero(blend).tolist() or [0]


@dataclass(frozen=True)
class Spread:
    """The size of error to expect: a non-negative sum of signs of noise and of thin data."""

    lowest: Floats  # Of the predictions at fit, since errors often grow with the value.
    coefficients: Floats  # (outputs, signs)

    @staticmethod
    def _signs(roles: Sequence[Evidence], predictions: Floats, lowest: Floats) -> Floats:
        reaches = [found["reach"][:, None] + 0 * predictions for found in roles]
        noises = [np.mean([r[name] for r in roles], axis=0) for name in ("nearest", "candidates")]
        signs = [np.ones_like(predictions), np.maximum(predictions - lowest, 0), *noises, *reaches]
        return np.stack(signs, axis=2)

    @classmethod
    def fitted(
        cls, roles: Sequence[Evidence], predictions: Floats, errors: Floats, weights: Floats
    ) -> "Spread":
        lowest = predictions.min(axis=0)
        signs, fits = cls._signs(roles, predictions, lowest), []
        for design, sizes in zip(signs.transpose(1, 0, 2), errors.T, strict=True):
            constant = np.eye(design.shape[1])[0] * (sizes.mean() + 1e-9)
            fit = constant
            for _ in range(3 if len(sizes) >= 40 else 0):
                # Each error is measured against its expected size, and a gross one is cut short.
                expected = design @ fit
                roots, cut = np.sqrt(weights) / expected, np.minimum(sizes, 4 * expected)
                fit = _non_negative(design * roots[:, None], cut * roots) + 0.02 * constant

            def width(one: Floats, design: Floats = design, sizes: Floats = sizes) -> float:
                return (
                    np.quantile(sizes / (design @ one), [0.85, 0.9, 0.95]).sum()
                    * (design @ one).mean()
                )

            fits.append(min((s * fit + (1 - s) * constant for s in (1, 0.8, 0.6)), key=width))
        return cls(lowest, np.array(fits))

    def of(self, roles: Sequence[Evidence], predictions: Floats) -> Floats:
        return (self._signs(roles, predictions, self.lowest) * self.coefficients).sum(axis=2)
