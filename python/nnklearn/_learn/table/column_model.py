"""The column model of a table: curves and trees for its scores, and curves for its metric."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import cast

import numpy as np
from scipy import linalg, sparse

from nnklearn._data.rows import Table, as_floats, is_sparse
from nnklearn._learn.neighbors import NEAREST, Weighing
from nnklearn._learn.table.additive import Additive, Sample, additive_fit, logistic_fit
from nnklearn._learn.table.boosting import Boosted, Member, TreeLearner
from nnklearn._learn.table.categories import CategoryMeans
from nnklearn._learn.table.curves import (
    Block,
    Curves,
    blocks_of,
    curves_for,
    features_of,
    table_of,
)
from nnklearn._learn.table.descent import Start, descend
from nnklearn._learn.table.trees import Binned, Forest
from nnklearn._learn.training import MOST_SAMPLED, MOST_TARGETS, Training, halved, shares_of
from nnklearn._learn.workers import Workers
from nnklearn._search.index import Index
from nnklearn._util.saved_forms import saved_as
from nnklearn._util.types import Array, Floats, Ints

MOST_COLUMNS, _MOST_VECTOR_VALUES = 200, 1024  # The additive fit takes time as their cube.
_MOST_SCREENED = 10_000  # A wide table's columns are picked on at most so many rows.
_ROWS_PER_CLASS = 50  # With more than MOST_TARGETS classes, trees need so many rows for each.
_MOST_LOGITS = 10_000_000  # A cap on the sampled rows times the classes.
# The bytes that the metric may take in a pickle, beyond an allowance that grows with the table.
_METRIC_BYTES = 200_000
_STEPS = 130
_CANDIDATES = 48  # On 24 tables, 20 gave an error 0.4% higher than 64, in half the time.
# The share of the additive fit that is taken off the targets that the metric learns. On 24 tables,
# none gave an error 0.4% higher, and all of it 1.7%.
_TAKEN = 0.7
# The trees explain a part of what the metric was learned on, so the rows' votes are on noisier
# remainders than the descent saw, and its ridge is raised.
_RIDGE_FACTOR = 2.5
# On those tables, 24 coordinates gave an error 0.5% higher than 48, and 96 one 0.15% lower.
_FEWEST_COORDINATES, _MOST_COORDINATES, _MOST_STORED = 24, 96, 1 << 24
_NEGLIGIBLE = 0.001  # The share of the metric's variance that is dropped to make rows shorter.


@saved_as(
    "table", "used", "curves", "metric", "effects", "bins", "forests", "weighing", "importances"
)
@dataclass(frozen=True)
class TableModel:
    used: Ints  # The columns of the codes that it reads. The curves' columns count among these.
    curves: Curves
    metric: Array  # The curves' table of coordinates.
    effects: Array  # The curves' table of scores, less the prior.
    bins: Curves | None
    forests: list[Forest]
    weighing: Weighing
    importances: Floats  # For each used column.
    # For each output, this says how the trees were boosted. It is not saved.
    members: list[list[Member]] = field(default_factory=list)

    kind = "table"

    def read(self, codes: Table) -> Floats:
        return _values(codes, self.used)

    def rows(self, values: Floats, threads: int = 1) -> Array:
        return self.curves.sums(values, self.metric, threads).astype(np.float32)

    def parts(self, values: Floats, threads: int = 1) -> Floats:
        """Return (rows, scores, 2): what the curves say, and what the trees say."""
        parts = np.zeros((len(values), self.effects.shape[1], 2))
        parts[..., 0] = self.curves.sums(values, self.effects, threads)
        if self.bins is not None:
            binned = Binned.of(self.bins, values, threads)
            parts[..., 1] = sum(forest.sums(binned, threads) for forest in self.forests)
        return parts

    def usual_parts(self, usual: Table) -> Floats:
        return self.parts(self.read(usual)).mean(axis=0)

    def by_column(self, codes: Table, usual: Table, shares: Floats) -> Floats:
        """Return (rows, used columns, scores): how far each column moves a score from the usual."""
        both = self.read(codes), self.read(usual)
        found = np.empty((len(both[0]), len(self.used), len(shares)))
        for at, (curve, lines) in enumerate(self.curves.each()):
            own, others = (curve.sums(values, self.effects[lines]) for values in both)
            found[:, at] = (own - others.mean(axis=0)) * shares[:, 0]
        if self.bins is not None:
            binned, usual_binned = (Binned.of(self.bins, values) for values in both)
            credits = sum(forest.credits(usual_binned, binned) for forest in self.forests)
            moves = np.swapaxes(credits * shares[:, 1], 0, 1)
            np.add.at(found.swapaxes(0, 1), self.bins.columns, moves)
        return found

    def with_scores(self, moved: Array) -> "TableModel":
        """Return the model under other classes, given the matrix from the old scores to the new."""
        forests = [forest._replace(coding=forest.coding @ moved) for forest in self.forests]
        return replace(self, effects=(self.effects @ moved).astype(np.float32), forests=forests)


def _values(codes: Table, used: Ints) -> Floats:
    return np.ascontiguousarray(as_floats(codes if len(used) == codes.shape[1] else codes[:, used]))


def _telling(codes: Table, targets: Floats) -> Floats:
    """Return how strongly each column's values, or their sizes, correlate with the targets."""
    scores, targets = np.zeros(codes.shape[1]), targets - targets.mean(axis=0)
    columns = sparse.csc_array(codes) if is_sparse(codes) else np.asarray(codes)
    used = np.flatnonzero(np.diff(columns.indptr)) if is_sparse(columns) else np.arange(len(scores))
    for block in np.array_split(used, 1 + len(used) // 256):
        values = columns[:, block].astype(np.float64)
        if is_sparse(values):
            values.data = np.nan_to_num(values.data)
            powers = [values]
        else:
            missing = np.isnan(values)
            values -= np.nansum(values, axis=0) / np.maximum((~missing).sum(axis=0), 1)
            values[missing] = 0
            powers = [values, np.abs(values)]
        for power in powers:
            spread = (power * power).sum(axis=0) - power.sum(axis=0) ** 2 / len(targets)
            told = np.square(power.T @ targets).sum(axis=1) / np.where(spread > 0, spread, np.inf)
            scores[block] = np.maximum(scores[block], told)
    return scores


def _picked(training: Training, rows: Ints) -> Ints:
    """Return the columns to learn from.

    Where there are too many, those are the categories and the numbers that say most of the targets.
    """
    vector, rows = training.kinds == "vector", rows[:_MOST_SCREENED]
    kinds = (np.flatnonzero(~vector), MOST_COLUMNS), (np.flatnonzero(vector), _MOST_VECTOR_VALUES)
    if all(len(columns) <= most for columns, most in kinds):
        return np.arange(len(vector))
    scores = _telling(training.codes[rows], training.coded(rows, MOST_TARGETS))
    scores[training.sizes > 1] = np.inf
    best = [columns[np.argsort(-scores[columns], kind="stable")[:most]] for columns, most in kinds]
    return np.sort(np.concatenate(best))


def _variances(features: Array, owners: Ints, matrix: Floats) -> Floats:
    """Return the variance of each owner's part in features @ matrix, on some centred rows."""
    ends, rows = np.searchsorted(owners, np.arange(owners[-1] + 2)), features[:4096]
    blocks = (slice(*ends[owner : owner + 2]) for owner in range(len(ends) - 1))
    products = ((rows[:, block].T @ rows[:, block], matrix[block]) for block in blocks)
    return np.maximum([(part * (gram @ part)).sum() for gram, part in products], 0) / len(rows)


def _unit_sums(features: Array, owners: Ints, sums: Floats) -> Floats:
    """Scale the weights in `sums` so that each owner's weighted sum has variance 1."""
    spread = np.sqrt(_variances(features, owners, sums[:, None]))
    return sums / np.where(spread > 1e-6, spread, np.inf)[owners]


def _additive_start(sample: Sample, owners: Ints, widths: Floats) -> tuple[Additive, Start, Floats]:
    """Return the additive fit, a start for the descent, and each owner's share in the fit."""
    features, ramp = sample.features, widths > 0
    spans = np.maximum(np.bincount(owners, widths), 1e-300)
    straight = _unit_sums(features, owners, widths / spans[owners])
    smooth = straight[:, None] * (owners[:, None] == np.unique(owners[ramp]))
    additive = additive_fit(sample, owners, smooth)
    # A number's coordinate starts halfway between its value and its rank; a category's, along its
    # effect in the additive fit. Half of the scale goes by the owner's share in that fit.
    sums = np.add(straight, _unit_sums(features, owners, ramp.astype(np.float64)))
    unordered = np.setdiff1d(owners, owners[ramp])
    for owner in unordered:
        block = additive.coefficients[owners == owner]
        sums[owners == owner] = linalg.svd(block, full_matrices=False)[0][:, 0]
    sums = _unit_sums(features, owners, sums) / (1 + np.isin(owners, unordered))
    in_fit = shares_of(_variances(features, owners, additive.coefficients))
    scales = np.sqrt((shares_of(in_fit**0.5) + 1 / len(in_fit)) / 2)
    return additive, Start(owners, sums, ramp, scales), in_fit


class TableLearner:
    """Learns a `TableModel` on each fold. They share their knots, so they can be averaged.

    With `metric_only`, the metric is for a method that makes no use of the scores.
    """

    def __init__(self, training: Training, folds: list[Ints], metric_only: bool, seed: int) -> None:
        self.seed = seed
        self.training, self.metric_only = training, metric_only
        # Each fold picks its own columns, or the held rows' targets would have had a say.
        picked = [_picked(training, rows) for rows in folds]
        self.used = np.unique(np.concatenate(picked))
        self.sample = self.inputs(training.rows[:MOST_SAMPLED])
        self.sizes, self.kinds = training.sizes[self.used], training.kinds[self.used]
        self.curves = curves_for(self.sample, self.sizes, self.kinds)
        n_scores = len(training.prior) - np.count_nonzero(training.outputs.n_classes == 2)
        is_plenty = len(training.rows) >= _ROWS_PER_CLASS * n_scores
        few = n_scores <= MOST_TARGETS or (len(training.outputs.slices) == 1 and is_plenty)
        self.boosts = few and not metric_only and bool((self.kinds != "vector").any())

    @property
    def trees(self) -> TreeLearner:
        return TreeLearner(self.training, self.used, self.inputs, self.sample)

    def inputs(self, rows: Ints) -> Floats:
        return _values(self.training.codes[rows], self.used)

    def _features(self, rows: Ints, picked: Array, size: int) -> tuple[list[Block], Array]:
        """Return the blocks, and the features of the first `size` rows.

        A column with more categories than indicators also gets its categories' mean targets. Each
        row takes those from other folds than its own.
        """
        training, values = self.training, self.inputs(rows[:size])
        blocks = blocks_of(self.curves, values, self.kinds, picked)
        features = [features_of(self.curves, blocks, values)]
        indicators = np.zeros(len(self.used))
        indicators[[block.curve for block in blocks]] = [len(block.widths) for block in blocks]
        for at in np.flatnonzero((self.sizes > 1.25 * indicators + 8) & picked).tolist():
            means = CategoryMeans.of(training, self.used[at], rows)
            scale = means.of_rows[:size].std() or 1
            blocks.append(Block(at, means.table / scale, np.ones(means.table.shape[1])))
            features.append(means.of_rows[:size] / scale)
        return blocks, np.hstack(features, dtype=np.float32, casting="same_kind")

    def learned(self, train: Ints, held: Ints, fold: int, workers: Workers) -> TableModel | None:
        """Learn the scores and the metric. Return None if no column varies."""
        return self._model(train, held, fold, workers, with_metric=True)

    def scorer(self, train: Ints, held: Ints, fold: int, workers: Workers) -> TableModel | None:
        """Learn the scores quickly, and leave the metric without coordinates."""
        return self._model(train, held, fold, workers, with_metric=False)

    def _model(
        self, train: Ints, held: Ints, fold: int, workers: Workers, *, with_metric: bool
    ) -> TableModel | None:
        """The curves and the trees are learned side by side."""
        picked = np.isin(self.used, _picked(self.training, train))
        columns, seed = np.flatnonzero(picked & (self.kinds != "vector")), self.seed + 1000 * fold
        jobs: list[Callable[[Workers], object]] = [
            partial(self._with_curves, train, picked, fold, with_metric),
            partial(self.trees.on_fold, train, held, columns, seed, quick=not with_metric),
        ]
        model, *found = workers.each(lambda job, share: job(share), jobs[: 1 + self.boosts])
        if not isinstance(model, TableModel):
            return None
        return replace(model, **cast(Boosted, found[0])._asdict()) if found else model

    def _with_curves(
        self, train: Ints, picked: Array, fold: int, with_metric: bool, workers: Workers
    ) -> TableModel | None:
        training, outputs = self.training, self.training.outputs
        rng = np.random.default_rng([self.seed, fold])
        rows = train[: min(MOST_SAMPLED, max(2000, _MOST_LOGITS // len(outputs.owners)))]
        blocks, features = self._features(train, picked, len(rows))
        if not blocks:
            return None
        weights, targets = training.weights(rows), training.coded(rows)
        centre = weights.astype(np.float32) @ features / len(rows)
        level, units = weights @ targets / len(rows), training.units[rows]
        features -= centre
        groups = units if np.bincount(units).max() > 1 else None
        sample = Sample(features, targets - level, weights, groups)
        # The values of one vector share a ridge and a scale, as the features of any column do.
        curves = np.array([block.curve for block in blocks])
        sources = training.sources[self.used[curves]]
        follows = np.append(False, (self.kinds[curves[1:]] == "vector") & (np.diff(sources) == 0))
        owners = np.repeat(np.cumsum(~follows) - 1, [len(block.widths) for block in blocks])
        widths = np.concatenate([block.widths for block in blocks])
        additive, start, in_fit = _additive_start(sample, owners, widths)

        coefficients, intercepts = additive.coefficients, level
        if outputs.classifies:
            labelled = zip(training.targets[rows].T, outputs.n_classes, strict=True)
            fits = [logistic_fit(sample, additive, *output) for output in labelled]
            coefficients, intercepts = (np.hstack(parts) for parts in zip(*fits, strict=True))
        effects = table_of(self.curves, blocks, coefficients)
        effects[: self.curves.starts[1]] += intercepts - centre @ coefficients - training.prior
        scorer = TableModel(
            used=self.used,
            curves=self.curves,
            metric=np.zeros((len(effects), 0), np.float32),
            effects=effects.astype(np.float32),
            bins=None,
            forests=[],
            weighing=Weighing(_CANDIDATES, "laplacian", 1.0, 0.0, np.inf),
            importances=np.zeros(len(self.used)),
        )
        if not with_metric:
            return scorer

        wanted = sample.targets - (0 if self.metric_only else _TAKEN) * additive.left_out
        if wanted.shape[1] > MOST_TARGETS:
            wanted = wanted @ rng.normal(size=(wanted.shape[1], MOST_TARGETS))
        wanted = (wanted / (np.sqrt(np.square(wanted).mean()) or 1)).astype(np.float32)
        # More rows and columns can pay for more steps, and have more to teach.
        steps = _STEPS * np.clip(len(rows) / 4000, 1, 8) ** 0.4 * min(1, len(rows) / 500) ** 0.3
        steps *= np.clip(len(start.scales) / 14, 0.5, 1.3)
        batches = sample._replace(targets=wanted, weights=weights.astype(np.float32))
        matrix, ridge = descend(batches, start, int(steps), rng, workers.tick)
        metric = table_of(self.curves, blocks, matrix @ self._axes(features[:4096] @ matrix))

        # The additive fit counts in the importances as far as it explains the targets.
        unexplained = np.square(sample.targets - additive.left_out).sum()
        explained = np.sqrt(max(0, 1 - unexplained / (np.square(sample.targets).sum() or 1)))
        in_metric = shares_of(_variances(features, owners, matrix))
        importances = explained * in_fit + (1 - explained) * in_metric
        # The noise of a point falls with its rows.
        repeats = len(rows) / len(np.unique(training.sets[rows]))
        return replace(
            scorer,
            metric=metric.astype(np.float32),
            weighing=scorer.weighing._replace(
                ridge=_RIDGE_FACTOR * ridge / repeats, saturation=4 * ridge
            ),
            importances=shares_of(np.bincount(curves[~follows], importances, len(self.used))),
        )

    def _axes(self, rows: Array) -> Array:
        """Return the principal axes of those centred rows, as many as are worth storing."""
        variances, axes = linalg.eigh(rows.T @ rows)
        needed = np.count_nonzero(variances.cumsum() > _NEGLIGIBLE * variances.sum())
        n_rows = len(self.training.rows)
        most = np.clip(_MOST_STORED // n_rows, _FEWEST_COORDINATES, _MOST_COORDINATES)
        most = min(most, max(8, (_METRIC_BYTES + 8 * n_rows) // (2 * len(self.curves.knots))))
        return np.asarray(axes[:, ::-1][:, : max(1, min(needed, most))])

    def _spacing(self, metric: Array) -> float:
        """Return the mean distance from some rows to their nearest others, under that metric."""
        rows = self.curves.sums(self.sample[:4096], metric).astype(np.float32)
        found = Index(rows, copy=False, n_jobs=1).search(rows[:256], min(NEAREST + 1, len(rows)))
        return float(found.distances.mean())

    def final(self, models: list[TableModel], workers: Workers) -> TableModel:
        """Average the folds' curves and squared distances, and boost the trees on all the rows."""
        metric = np.hstack([model.metric for model in models]) / len(models) ** 0.5
        rows = self.curves.sums(self.sample[:4096], metric)
        ridge, saturation = np.exp(np.log([model.weighing[-2:] for model in models]).mean(axis=0))
        metric = metric @ self._axes(rows - rows.mean(axis=0))
        # The limits were fitted to the folds' distances, so the average must keep their scale.
        *own, pooled = (self._spacing(table) for table in (*(m.metric for m in models), metric))
        averaged = replace(
            models[0],
            metric=halved(metric * (np.mean(own) / pooled if pooled else 1)),
            effects=np.mean([model.effects for model in models], axis=0),
            weighing=models[0].weighing._replace(ridge=float(ridge), saturation=float(saturation)),
            importances=np.mean([model.importances for model in models], axis=0),
        )
        if not self.boosts:
            return averaged
        columns = np.flatnonzero(self.kinds != "vector")
        found = self.trees.on_all([model.members for model in models], columns, self.seed, workers)
        return replace(averaged, **found._asdict())
