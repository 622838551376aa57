"""A column model learned without each fold, and what the folds' held rows say of them."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from nnklearn._data.folds import folds_of
from nnklearn._data.rows import Csr
from nnklearn._learn.blend import Blend, Evidence, fitted_blend
from nnklearn._learn.coverage import Held, Spread, noise_of
from nnklearn._learn.embedding.column_model import (
    WIDE,
    EmbeddingLearner,
    EmbeddingModel,
    spaces_to_try,
)
from nnklearn._learn.embedding.plain import MOST_DENSE, Plain
from nnklearn._learn.model import USUAL_SHARE, ColumnModel, Model, adjusts_rows, mapped
from nnklearn._learn.neighbors import Near, Points, PointSearch
from nnklearn._learn.table.column_model import MOST_COLUMNS, TableLearner
from nnklearn._learn.training import MOST_SAMPLED, Training
from nnklearn._learn.workers import Workers
from nnklearn._search.index import Index
from nnklearn._search.selection import neighbor_matrix
from nnklearn._util.types import Floats, Ints

_FOLDS = 5
_FEWEST_ROWS = 20  # With fewer distinct rows, any choice would follow the noise.
# So many held-out rows set a 90% quantile to within a percentage point, for a class of one row in
# twelve.
_MOST_HELD = 12_000
# The most rows that held-out rows are predicted from. A cap only widens the intervals.
_MOST_STORED = 250_000
_MOST_SCORES = 1_000_000  # A cap on the held-out rows times the scores.
# An embedding's folds are not averaged, so it needs only enough folds to hold out so many rows.
_ENOUGH_HELD = 2000

ColumnLearner = TableLearner | EmbeddingLearner


class Fold(NamedTuple):
    train: Ints
    held: Ints


class Trial(NamedTuple):
    """A fold's model, and the points that vote for its held rows, numbered among themselves."""

    columns: ColumnModel
    parts: Floats
    near: Near
    observed: Floats
    around: Floats  # Those points' parts, if each row is adjusted by its own.
    values: list[Floats]  # For values: their means and variances.

    @property
    def matrix(self) -> Csr:
        return neighbor_matrix(self.near.weights, self.near.points, self.near.points.max() + 1)


def _folds(training: Training, rng: np.random.Generator) -> list[Fold]:
    rows, strata = training.rows, training.targets[training.rows, 0]
    units = np.unique(training.units[rows], return_inverse=True)[1]
    most = int(np.clip(_MOST_SCORES // len(training.prior), 300, _MOST_HELD))
    folds = folds_of(units, strata, max(_FOLDS, min(len(rows) // most, units.max() + 1)), rng)
    if training.outputs.classifies:  # A class of one row has nothing to be predicted from.
        folds[(np.bincount(strata)[strata] == 1) & (np.bincount(units)[units] == 1)] = -1
    # A fold of most of the rows would leave little to learn from. A large table needs few folds.
    sizes = np.bincount(folds[folds >= 0])
    usable = np.flatnonzero((sizes > 0) & (sizes <= len(rows) / 2))
    usable = usable[: int(np.clip(round(4 * MOST_SAMPLED / len(rows)) - 1, 1, _FOLDS))]
    return [
        Fold(rows[folds != fold][:_MOST_STORED], rows[folds == fold][: most // len(usable)])
        for fold in usable
    ]


class Fitting:
    """The state of one `fit`."""

    def __init__(
        self,
        training: Training,
        rng: np.random.Generator,
        workers: Workers,
        *,
        device: str = "cpu",
        metric_only: bool = False,
    ) -> None:
        self.training, self.workers, self.device = training, workers, device
        self.metric_only = metric_only
        self.seed, self.folds = int(rng.integers(2**31)), _folds(training, rng)
        rows = training.rows
        varies = np.ptp(training.targets[rows], axis=0).any() and np.ptp(training.sets[rows]) > 0
        self.learns = bool(varies and len(rows) >= _FEWEST_ROWS and self.folds)

    def _learners(self) -> list[ColumnLearner]:
        """Return the learners that are worth trying on these columns."""
        training, learners = self.training, list[ColumnLearner]()
        if (training.kinds != "vector").any():
            trains = [fold.train for fold in self.folds]
            trains = [trains[0], training.rows] if self.metric_only else trains
            learners.append(TableLearner(training, trains, self.metric_only, self.seed))
        width, others = len(training.sizes), training.sizes[training.kinds != "date"]
        if not learners or (others == 0).sum() >= min(WIDE, width) or len(others) > MOST_COLUMNS:
            learners.append(self._embedding_learner(spaces_to_try(training, self.seed)))
        return learners

    def _embedding_learner(self, spaces: Iterable[tuple[Plain, float]]) -> EmbeddingLearner:
        train, held = self.folds[0]
        return EmbeddingLearner(self.training, train, held, self.metric_only, spaces)

    def _unlearned_space(self, rows: Ints) -> Plain:
        sizes = self.training.sizes
        unit = len(sizes) > MOST_DENSE and not sizes.any()
        return Plain.fitted(self.training.codes[rows], sizes, unit, self.seed)

    def _unlearned(self) -> EmbeddingModel:
        training = self.training
        firsts = np.unique(training.sets, return_index=True)[1][:MOST_SAMPLED]
        space = self._unlearned_space(firsts)
        return EmbeddingModel.unlearned(
            space, space.features(training.codes[firsts[:1000]]), training
        )

    def _trial(
        self, columns: ColumnModel, inputs: Callable[[Ints], Floats], fold: Fold, workers: Workers
    ) -> Trial:
        """Predict a fold's held-out rows from its training rows alone."""
        training, (train, held), threads = self.training, fold, workers.threads
        points, firsts = Points.of(
            training.sets[train], training.masses[train], training.numeric(train)
        )
        rows = mapped(columns.rows, inputs, train[firsts], workers)
        index, own = Index(rows, copy=False, device=self.device, n_jobs=threads), inputs(held)
        near = PointSearch(points, index, columns.weighing).near(columns.rows(own), 1.0, threads)
        voters, places = np.unique(near.points, return_inverse=True)
        adjusted = train[firsts[voters]][: None if adjusts_rows(columns, training.outputs) else 0]
        values = [] if training.outputs.classifies else [points.means, points.variances]
        return Trial(
            columns,
            columns.parts(own),
            near._replace(points=places.reshape(near.points.shape)),
            near.mean(points.means),
            mapped(columns.parts, inputs, adjusted, workers),
            [moment[voters] for moment in values],
        )

    def _learned(
        self, learner: ColumnLearner, number: int, workers: Workers, most: int | None = None
    ) -> Trial | None:
        train, held = self.folds[number]
        columns = learner.learned(train, held, number, workers)
        if columns is None:
            return None
        return self._trial(columns, learner.inputs, Fold(train[:most], held), workers)

    def _blend(self, trials: list[Trial], held: Ints) -> tuple[Blend, Floats]:
        found = Evidence(
            np.concatenate([trial.parts for trial in trials]),
            np.concatenate([trial.observed for trial in trials]),
            sparse.block_diag([trial.matrix for trial in trials], "csr"),
            np.concatenate([trial.around for trial in trials]),
        )
        training = self.training
        known = training.outputs, training.prior, training.targets[held], training.weights(held)
        return fitted_blend(found, *known)

    def _winner(self) -> tuple[ColumnLearner, Trial | None]:
        """Return the learner of less loss on the first fold, and its trial if it had to run one."""
        if len(learners := self._learners()) == 1:
            return learners[0], None
        held = self.folds[0].held
        table, other = self.workers.each(
            lambda learner, workers: self._learned(learner, 0, workers, MOST_SAMPLED), learners
        )
        assert other is not None
        if table is not None:
            gains = self._blend([table], held)[1] - self._blend([other], held)[1]
            gains *= self.training.weights(held)
            # A table's model gains from the averaging of its folds, so the other must clearly win.
            narrow = len(self.training.sizes) <= MOST_COLUMNS
            if gains.mean() <= narrow * gains.std() / np.sqrt(len(held)):
                return learners[0], table
        return learners[1], other

    def metric(self) -> ColumnModel:
        """Return a column model that is learned on all the rows."""
        rows = self.training.rows
        found = self.learns and self._winner()[0].learned(rows, rows[:0], 0, self.workers)
        return found or self._unlearned()

    def _trials(self) -> tuple[ColumnModel, list[Trial]] | None:
        """Return the final column model, and a trial for each of the first folds."""
        learner, first = self._winner()
        count, (train, held) = len(self.folds), self.folds[0]
        if isinstance(learner, EmbeddingLearner):
            count = min(count, -(-_ENOUGH_HELD // len(held)))
        if first and len(train) > MOST_SAMPLED:
            first = self._trial(first.columns, learner.inputs, self.folds[0], self.workers)
        rest = self.workers.each(
            lambda at, workers: self._learned(learner, at, workers), range(bool(first), count)
        )
        trials = [trial for trial in (first, *rest) if trial]
        if len(trials) < count:
            return None
        # A learner's trials all hold its own kind of model, which the types cannot say.
        return learner.final([trial.columns for trial in trials]), trials  # type: ignore[misc]

    def model(self, numbers: Ints) -> Model:
        """Learn the whole model. `numbers` has the ledger's number for each training row."""
        training, outputs, codes = self.training, self.training.outputs, self.training.codes
        if learned := self.learns and self._trials():
            columns, trials = learned
        else:
            columns = self._unlearned()
            options = columns, lambda rows: columns.read(codes[rows])
            trials = [self._trial(*options, fold, self.workers) for fold in self.folds]
        held = np.concatenate([numbers[:0], *(fold.held for fold in self.folds[: len(trials)])])
        blend = self._blend(trials, held)[0] if learned else Blend.of_votes(outputs)
        none = np.zeros((0, len(outputs.slices)), np.int64)
        nothing = Held(held[:0], none[:, 0], none, none, 1.0)
        model = Model(columns, outputs, training.prior, blend, np.inf, nothing, None)
        return self._with_coverage(model, trials, held, numbers) if trials else model

    def _with_coverage(self, model: Model, trials: list[Trial], held: Ints, numbers: Ints) -> Model:
        training, outputs, weights = self.training, model.outputs, self.training.weights(held)
        distance = np.concatenate([trial.near.distance for trial in trials])
        usual = float(np.quantile(distance, USUAL_SHARE))
        if usual > 0 and (model.columns.metric is not None or not outputs.classifies):
            model = replace(model, usual_distance=usual)
        pairs = [(trial, model.expected(trial.around)) for trial in trials]
        answers = [
            model.answer(trial.near, trial.parts, trial.observed, own) for trial, own in pairs
        ]
        totals, spread = np.concatenate([model.totals(answer) for answer in answers]), None
        if outputs.classifies:
            strata = training.targets[held]
            scores = -np.take_along_axis(outputs.softmax(totals), np.add(strata, outputs.starts), 1)
        else:
            noise = [
                noise_of(trial.near, trial.values[0], trial.values[1], own) for trial, own in pairs
            ]
            signs, errors = (totals, np.vstack(noise), distance), training.numeric(held) - totals
            spread = Spread.fitted(*signs, np.abs(errors), weights)
            sizes = spread.sizes(*signs) * np.vstack([answer.doubt for answer in answers])
            scores, strata = np.abs(errors) / sizes, spread.bands(totals)
        kept = weights.astype(np.float32), scores.astype(np.float32), strata
        unit_size = len(held) / len(np.unique(training.units[held]))
        return replace(model, held=Held(numbers[held], *kept, unit_size), spread=spread)
