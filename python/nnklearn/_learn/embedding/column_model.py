"""The column model of an embedding: discriminant analysis or ridge regression, and its metric."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, optimize, sparse
from scipy.linalg import lapack
from scipy.special import logsumexp

from nnklearn._data.rows import Table, as_floats
from nnklearn._learn.embedding.plain import MOST_COMPONENTS, MOST_DENSE, Plain
from nnklearn._learn.neighbors import Weighing
from nnklearn._learn.training import MOST_SAMPLED, Training, shares_of
from nnklearn._learn.workers import Workers
from nnklearn._util.pieces import pieces
from nnklearn._util.saved_forms import saved_as
from nnklearn._util.types import Array, Floats, Ints

WIDE = 24  # With this many numeric columns, a table may be an embedding.
# These are the amounts that may be added to the covariance's diagonal, as shares of the mean
# variance.
_CLASS_SHRINKAGES = [1e-3, 0.02, 0.12, 0.6, 3.0, 20.0]
_VALUE_SHRINKAGES = [1e-7, 1e-5, *_CLASS_SHRINKAGES]
_FLOOR = 0.01  # The squared scale of a direction in which the classes' means do not differ.
_UNFITTED = 4.0  # For a ridge fit, the variance left to the rows themselves, in squared errors.
_UNLEARNED = 0.15  # The variance of the rows as they are, over that of the learned coordinates.
_WEIGHING = Weighing(64, "gaussian", "local", 0.3, 4.0)
_COSINE_SCALE = 10.0  # This gives a cosine about the size of a logit.
_FARTHEST = 1e15  # Its square fits a float32.


def _means(sums: Floats, masses: Floats) -> Floats:
    return sums / np.where(masses > 0, masses, np.inf)[:, None]


@saved_as("embedding", "space", "metric", "whitening", "sums", "masses", "weighing", "importances")
@dataclass(frozen=True)
class EmbeddingModel:
    """A model whose scores are linear in the features.

    For a value, the coefficients are stored. For a class, they follow from the mean of its rows.
    """

    space: Plain
    metric: Array | None  # From the features to coordinates. None takes them as they are.
    whitening: Array  # For classes: from the features to coordinates of unit spread within each.
    sums: Floats  # Scores by features: each class's weighted sum, or each value's coefficients.
    masses: Floats  # Of the classes.
    weighing: Weighing
    importances: Floats  # For each used column.

    @classmethod
    def unlearned(cls, space: Plain, features: Floats, training: Training) -> "EmbeddingModel":
        """Return a model that searches the features as they are, with no ridge or scores."""
        varies = (np.ptp(features, axis=0) > 0).astype(np.float64)
        n_scores = len(training.prior)
        return cls(
            space,
            None,
            np.zeros((space.width, 0)),
            np.zeros((n_scores, space.width)),
            np.zeros(n_scores * training.outputs.classifies),
            Weighing(64, "laplacian", "local", 0.0, np.inf),
            shares_of(space.importances(np.eye(space.width), varies)),
        )

    @property
    def kind(self) -> str:
        return "unlearned" if self.metric is None else "embedding"

    @property
    def used(self) -> Ints:
        return self.space.columns

    @cached_property
    def _metric(self) -> Floats:
        return np.asarray(self.metric, np.float64)

    @cached_property
    def _whitening(self) -> Floats:
        return np.asarray(self.whitening, np.float64)

    @cached_property
    def _effects(self) -> tuple[Floats, Floats]:
        """The scores' coefficients and intercepts."""
        if not len(self.masses):
            return self.sums.T, np.zeros(len(self.sums))
        means = _means(self.sums, self.masses) @ self._whitening
        return self._whitening @ means.T, -np.square(means).sum(axis=1) / 2

    def read(self, codes: Table) -> Floats:
        return self.space.features(codes)

    def rows(self, features: Floats, threads: int = 1) -> Array:
        """Return the coordinates. They are rounded from float64, so no batch can change them."""
        rows = features if self.metric is None else features @ self._metric
        return np.clip(rows, -_FARTHEST, _FARTHEST).astype(np.float32)

    def _inverse_lengths(self, features: Floats) -> tuple[Floats, Floats]:
        """Return 1 / length for the whitened rows and class means, or 0 where the length is 0."""
        squares = np.square(features @ self._whitening).sum(axis=1), -2 * self._effects[1]
        rows, means = (np.where(square > 1e-12, square, np.inf) ** -0.5 for square in squares)
        return _COSINE_SCALE * rows, means

    def parts(self, features: Floats, threads: int = 1) -> Floats:
        """Return (rows, scores, 2): the linear score, and the cosine to the class's mean."""
        coefficients, intercepts = self._effects
        products = features @ coefficients
        cosines = products * np.outer(*self._inverse_lengths(features))
        return np.stack([products + intercepts, cosines], axis=2)

    def usual_parts(self, usual: Table) -> Floats:
        """Return the parts of the mean row, whose features are 0."""
        return np.c_[self._effects[1], np.zeros(len(self.sums))]

    def by_column(self, codes: Table, usual: Table, shares: Floats) -> Floats:
        inverse = np.outer(*self._inverse_lengths(self.space.features_of_codes(codes)))
        factors = shares[:, 0] + shares[:, 1] * inverse
        return self.space.by_column(codes, self._effects[0]) * factors[:, None]

    def with_scores(self, moved: Array) -> "EmbeddingModel":
        return replace(self, sums=moved.T @ self.sums, masses=self.masses @ moved)

    def counted(self, codes: Table, numeric: Array, weights: Floats) -> "EmbeddingModel":
        """Count those rows into the classes' means. Negative weights take rows out."""
        if not len(self.masses):
            return self
        sums, weighted = self.sums.copy(), sparse.csr_array(numeric * weights[:, None])
        for piece in pieces(len(weights), 32 * self.space.width) if self.whitening.size else ():
            sums += weighted[piece].T @ self.read(codes[piece])
        return replace(self, sums=sums, masses=self.masses + weighted.sum(axis=0))


class _Moments:
    """The first and second moments of some rows. A fit at any shrinkage is one factorisation."""

    def __init__(self, training: Training, rows: Ints, features: Floats) -> None:
        self.training, weights = training, training.weights(rows) / len(rows)
        rooted, numeric = features * np.sqrt(weights)[:, None], training.numeric(rows)
        self.total = self.covariance = rooted.T @ rooted
        self.sums, self.masses = (numeric * weights[:, None]).T @ features, weights @ numeric
        self.discriminates = len(training.outputs.n_classes) == 1
        if self.discriminates:
            self.means = _means(self.sums, self.masses)
            self.covariance = self.total - self.sums.T @ self.means

    def whitening(self, shrinkage: float) -> Floats:
        width = len(self.total)
        shrunk = self.covariance + shrinkage * (self.total.trace() or 1) / width * np.eye(width)
        return np.asarray(lapack.dtrtri(linalg.cholesky(shrunk), overwrite_c=1)[0])

    def loss(self, shrinkage: float, rows: Ints, features: Floats) -> float:
        """Return the loss on other rows of the fit at this shrinkage."""
        training = self.training
        whitening, weights = self.whitening(shrinkage), training.weights(rows)
        if not self.discriminates:
            fitted = features @ (whitening @ (whitening.T @ (self.sums.T @ training.coding)))
            return float(weights @ np.square(training.coded(rows) - fitted).mean(axis=1))
        means, labels = self.means @ whitening, training.targets[rows, 0]
        scores = features @ (whitening @ means.T) - np.square(means).sum(axis=1) / 2
        weights = weights * (self.masses[labels] > 0)

        def log_loss(log_temperature: float) -> float:
            logits = np.exp(log_temperature) * scores + training.prior
            return float(weights @ (logsumexp(logits, axis=1) - logits[range(len(rows)), labels]))

        return float(optimize.fminbound(log_loss, -5, 3, xtol=0.1, full_output=True)[1])


def _unit_choices(training: Training, sizes: Ints) -> list[bool]:
    """Return what to try: False for standardised columns, and True for rows of unit length."""
    width = len(sizes)
    if sizes.any() or width < WIDE:
        return [False]
    if width > MOST_DENSE:
        return [True]
    if width <= MOST_COMPONENTS:
        return [False, True]
    # A projection costs too much to try both. An embedding's columns are of one scale.
    peaks = np.abs(np.nan_to_num(as_floats(training.codes[training.rows[:1000]]))).max(axis=0)
    return [peaks.max() <= 100 * np.median(peaks[peaks > 0])]


def spaces_to_try(training: Training, seed: int) -> Iterator[tuple[Plain, float]]:
    """Yield each space that is worth trying, and a factor for its loss."""
    codes = training.codes[training.rows[:MOST_SAMPLED]]
    # A straight line in time would make every later date a far one, so only tables use dates.
    sizes = np.where(training.kinds == "date", -1, training.sizes)
    for unit in _unit_choices(training, sizes):
        # Rows of unit length win a near tie, since the unlearned metric is better for them.
        yield Plain.fitted(codes, sizes, unit, seed), 0.97 if unit else 1


class EmbeddingLearner:
    """Learns `EmbeddingModel`s, in the space and with the shrinkage of least loss on one fold."""

    def __init__(
        self,
        training: Training,
        train: Ints,
        held: Ints,
        metric_only: bool,
        spaces: Iterable[tuple[Plain, float]],
    ) -> None:
        self.training, self.metric_only = training, metric_only
        self._sampled, tried = np.union1d(training.rows[:MOST_SAMPLED], held), []
        for space, factor in spaces:
            self.space, self._features = space, space.features(training.codes[self._sampled])
            moments, features = self._moments(train), self.inputs(held)
            grid = _CLASS_SHRINKAGES if moments.discriminates else _VALUE_SHRINKAGES
            loss, shrinkage = min((moments.loss(value, held, features), value) for value in grid)
            tried.append((loss * factor, shrinkage, self.space, self._features))
        _, self.shrinkage, self.space, self._features = min(tried, key=lambda trial: trial[0])

    def inputs(self, rows: Ints) -> Floats:
        places = np.minimum(self._sampled.searchsorted(rows), len(self._sampled) - 1)
        features, absent = self._features[places], self._sampled[places] != rows
        if absent.any():
            features[absent] = self.space.features(self.training.codes[rows[absent]])
        return features

    def _moments(self, rows: Ints) -> _Moments:
        return _Moments(self.training, rows[:MOST_SAMPLED], self.inputs(rows[:MOST_SAMPLED]))

    def learned(self, train: Ints, held: Ints, fold: int, workers: Workers) -> EmbeddingModel:
        workers.tick()
        moments, classifies = self._moments(train), self.training.outputs.classifies
        whitening, total = moments.whitening(self.shrinkage), moments.total
        unlearned = np.eye(len(total)) / (total.trace() or 1)
        if moments.discriminates:
            between = moments.means @ whitening * np.sqrt(moments.masses)[:, None]
            _, roots, directions = linalg.svd(between, full_matrices=False)
            telling = whitening @ (directions.T * roots)
            form = (telling / (1 + roots**2)) @ telling.T + _FLOOR * whitening @ whitening.T
        else:
            coded = moments.sums.T @ self.training.coding
            telling = whitening @ (whitening.T @ coded)
            error = 1 - ((2 * coded - total @ telling) * telling).sum(axis=0).mean()
            form = telling @ telling.T / max(error, 0.01) + _UNFITTED * unlearned
        # The rows as they are add most where the learned part has fitted its own too well.
        share = 1e-9 if self.metric_only or not moments.discriminates else _UNLEARNED
        form = form / ((form * total).sum() or 1) + share * unlearned
        return EmbeddingModel(
            space=self.space,
            metric=linalg.cholesky(form[::-1, ::-1], lower=True)[::-1, ::-1].astype(np.float32),
            whitening=whitening[:, : None if classifies else 0].astype(np.float32),
            sums=moments.sums if classifies else telling.T,
            masses=moments.masses[: None if classifies else 0],
            weighing=_WEIGHING,
            importances=shares_of(self.space.importances(telling, total.diagonal())),
        )

    def scorer(self, train: Ints, held: Ints, fold: int, workers: Workers) -> EmbeddingModel:
        """Return the whole model, since its metric costs next to nothing beside its scores."""
        return self.learned(train, held, fold, workers)

    def final(self, models: list[EmbeddingModel], workers: Workers) -> EmbeddingModel:
        """Learn the model again on all the rows. No row is counted in its classes' means yet."""
        model = self.learned(self.training.rows, self.training.rows[:0], 0, Workers())
        if not len(model.masses):
            return model
        return replace(model, sums=0 * model.sums, masses=0 * model.masses)
