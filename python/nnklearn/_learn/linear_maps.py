"""The maps of an embedding: discriminant analysis or ridge regression, and the rows as they are."""

from dataclasses import replace

import numpy as np
from scipy import linalg, optimize
from scipy.linalg import lapack
from scipy.special import logsumexp

from nnklearn._learn.maps import Map, Proposal, Training, class_means, shares_of
from nnklearn._learn.plain import Plain
from nnklearn._util.types import Floats, Ints

# What is added to the covariance's diagonal, as a share of the mean variance.
_SHRINKAGES = {
    True: [1e-3, 0.02, 0.12, 0.6, 3.0],
    False: [1e-7, 1e-5, 1e-3, 0.02, 0.12, 0.6, 3.0, 20.0],
}
_FLOOR = 0.01  # The squared scale of a direction in which the classes' means do not differ.
_UNFITTED = 4.0  # For a ridge fit, the variance left to the rows themselves, in squared errors.
_RIDGES = np.array([0.1, 1.0, 10.0])


def unlearned(width: int) -> Map:
    """The features as they are, interpolated, and with no trend."""
    return Map(
        lookups=[],
        kept=np.arange(width),
        scales=np.ones(width),
        matrix=np.zeros((width, 0)),
        offset=np.zeros(0),
        trend=np.zeros((0, 0)),
        trend_outputs=np.zeros(0, np.int64),
        kernel="laplacian",
        bandwidth="local",
        ridges=np.zeros(1),
        saturation=np.inf,
    )


class LinearFit:
    """The second moments of some rows, from which a fit at any shrinkage is one factorisation."""

    def __init__(self, training: Training, space: Plain, rows: Ints, features: Floats) -> None:
        self.training, self.space, self.features = training, space, features
        self.rows = rows = rows[: len(features)]
        pool, weights = training.pool, training.weights(rows) / len(rows)
        rooted = features * np.sqrt(weights)[:, None]
        self.covariance = rooted.T @ rooted
        self.total = self.covariance.trace() or 1.0
        self.discriminates = len(pool.n_classes) == 1
        if self.discriminates:
            self.means, self.shares = class_means(features, pool.targets[rows, 0], weights)
            self.covariance -= (self.means.T * self.shares) @ self.means
        else:
            self.targets = training.targets(rows)
            self.moments = features.T @ (weights[:, None] * self.targets)

    def _whitening(self, shrinkage: float) -> Floats:
        width = len(self.covariance)
        shrunk = self.covariance + shrinkage * self.total / width * np.eye(width)
        return np.asarray(lapack.dtrtri(linalg.cholesky(shrunk), overwrite_c=1)[0])

    def _loss(self, shrinkage: float, rows: Ints, features: Floats) -> float:
        whitening, weights = self._whitening(shrinkage), self.training.weights(rows)
        if not self.discriminates:
            fitted = features @ (whitening @ (whitening.T @ self.moments))
            return float(weights @ np.square(self.training.targets(rows) - fitted).mean(axis=1))
        present, labels = np.flatnonzero(self.shares), self.training.pool.targets[rows, 0]
        means, seen = self.means[present] @ whitening, np.isin(labels, present)
        scores = features[seen] @ (whitening @ means.T) - np.square(means).sum(axis=1) / 2
        priors, own = np.log(self.shares[present]), np.searchsorted(present, labels[seen])

        def log_loss(log_temperature: float) -> float:
            logits = np.exp(log_temperature) * scores + priors
            losses = logsumexp(logits, axis=1) - logits[np.arange(len(own)), own]
            return float(weights[seen] @ losses)

        return float(optimize.fminbound(log_loss, -5, 3, xtol=0.1, full_output=True)[1])

    def best_shrinkage(self, rows: Ints, features: Floats) -> tuple[float, float]:
        """The least loss on those other rows, and the shrinkage that gives it."""
        grid = _SHRINKAGES[self.discriminates]
        return min((self._loss(shrinkage, rows, features), shrinkage) for shrinkage in grid)

    def maps(self, shrinkage: float, n_roles: int) -> Proposal:
        """A learned metric, and the unlearned one.

        The second adds most where the first has fitted its rows too well: on Omniglot's DINOv2
        features, accuracy rose from 72.3% to 74.2%.
        """
        whitening, width = self._whitening(shrinkage), len(self.covariance)
        raw = replace(unlearned(width), kernel="gaussian", ridges=_RIDGES / 3, saturation=4.0)
        if self.discriminates:
            between = self.means @ whitening * np.sqrt(self.shares)[:, None]
            _, roots, directions = linalg.svd(between, full_matrices=False)
            scales = np.sqrt(roots**2 / (1 + roots**2) + _FLOOR)

            def stretching(along: Floats, across: float) -> Floats:
                return (directions.T * (along - across)) @ directions + across * np.eye(width)

            raw = replace(raw, trend=whitening, trend_outputs=np.zeros(width, np.int64))
            learned = replace(
                raw,
                kept=np.zeros(0, np.int64),
                scales=np.zeros(0),
                matrix=whitening @ stretching(scales, _FLOOR**0.5),
                offset=np.zeros(width),
                trend=stretching(1 / scales, _FLOOR**-0.5),
            )
            telling = whitening @ (directions.T * roots)
        else:
            telling = whitening @ (whitening.T @ self.moments)
            fitted = self.features @ telling
            to_trend = self.training.whitening(fitted, self.rows)
            error = max(np.sqrt(np.square(self.targets - fitted).mean()), 0.1)
            raw = replace(raw, trend=telling @ to_trend, trend_outputs=self.training.coded_outputs)
            learned = replace(
                raw,
                scales=np.full(width, np.sqrt(_UNFITTED / self.total)),
                matrix=telling / error,
                offset=np.zeros(telling.shape[1]),
                trend=error * to_trend,
            )
        maps = [replace(learned, ridges=_RIDGES), raw]
        parts = self.space.by_column(telling, np.square(self.features).mean(axis=0))
        parts_of_codes = np.bincount(self.space.columns, parts, len(self.training.sizes))
        return Proposal(maps[:n_roles], shares_of(parts_of_codes))
