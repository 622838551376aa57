"""A column model learned without each fold, and what the folds' held rows say of them."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from nnklearn._data.folds import folds_of
from nnklearn._data.rows import Csr
from nnklearn._learn.blend import Blend, Evidence, fitted_blend
from nnklearn._learn.coverage.bounds import bounds_of
from nnklearn._learn.coverage.held import Held
from nnklearn._learn.coverage.later import Clock, Cut, Later, clocks_of
from nnklearn._learn.coverage.limits import Limits, chances_of, errors_of
from nnklearn._learn.coverage.spread import Forecast, Spread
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
_MOST_CLOCKS = 3  # At most so many unrelated columns of dates get trials of their own.
_CLEAR_GAIN = 2.0  # A fall in the summed log-loss of more than this is not put down to chance.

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


def _forecast(model: Model, trials: list[Trial]) -> Forecast:
    """Predict the trials' held-out rows, under the model's blend."""
    pieces = []
    for trial in trials:
        expected = model.expected(trial.around)
        answer = model.answer(trial.near, trial.parts, trial.observed, expected)
        pieces.append(model.forecast(answer, trial.values, expected))
    return Forecast.joined(pieces)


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
    usable = usable[: int(np.clip(round(1.6 * MOST_SAMPLED / len(rows)), 1, _FOLDS))]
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

    def _trials(self) -> tuple[ColumnLearner, list[Trial]] | None:
        """Return the better learner, and its trial for each of the first folds."""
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
        return (learner, trials) if len(trials) == count else None

    def model(self, numbers: Ints) -> Model:
        """Learn the whole model. `numbers` has the ledger's number for each training row."""
        training, outputs, codes = self.training, self.training.outputs, self.training.codes
        if learned := self.learns and self._trials():
            learner, trials = learned
            # A learner's trials all hold its own kind of model, which the types cannot say.
            columns = learner.final([trial.columns for trial in trials], self.workers)  # type: ignore[misc]
        else:
            columns = self._unlearned()
            options = columns, lambda rows: columns.read(codes[rows])
            trials = [self._trial(*options, fold, self.workers) for fold in self.folds]
        held = np.concatenate([numbers[:0], *(fold.held for fold in self.folds[: len(trials)])])
        blend = self._blend(trials, held)[0] if learned else Blend.of_votes(outputs)
        none = np.zeros((0, len(outputs.slices)), np.int64)
        nothing = Limits(Held(held[:0], none[:, 0], none, none, 1.0, None), None, [])
        model = Model(columns, outputs, training.prior, blend, np.inf, nothing, bounded=True)
        if not trials:
            return model
        model = self._with_limits(model, trials, held, numbers)
        later = self._laters(model, learned[0], numbers) if learned else []
        return replace(model, limits=replace(model.limits, later=later))

    def _errors(self, forecast: Forecast, rows: Ints) -> Floats:
        outputs, targets = self.training.outputs, self.training.targets
        return errors_of(outputs, forecast, targets[rows], bounds_of(targets))

    def _log_loss(self, model: Model, trials: list[Trial], rows: Ints) -> float:
        outputs, classes = model.outputs, self.training.targets[rows]
        chances = outputs.softmax(_forecast(model, trials).totals)
        own = (outputs.numeric(classes) * np.log(chances)).sum(axis=1)
        return float(-self.training.weights(rows) @ own)

    def _held_classes(self, forecast: Forecast, rows: Ints, numbers: Ints) -> Held:
        training, classes = self.training, self.training.targets[rows]
        chances = chances_of(training.outputs, forecast, classes)
        return Held.of_classes(numbers[rows], training.weights(rows), chances, classes)

    def _with_limits(self, model: Model, trials: list[Trial], rows: Ints, numbers: Ints) -> Model:
        """Set the usual distance and the limits, from the trials that held out those rows."""
        training, weights = self.training, self.training.weights(rows)
        distance = np.concatenate([trial.near.distance for trial in trials])
        usual = float(np.quantile(distance, USUAL_SHARE))
        if usual > 0 and (model.columns.metric is not None or not model.outputs.classifies):
            model = replace(model, usual_distance=usual)
        if model.outputs.classifies and model.usual_distance < distance.max():
            # In a table with long tails, the farthest rows may be as easy as any.
            trusting = replace(model, usual_distance=float(distance.max()))
            doubted, trusted = (self._log_loss(own, trials, rows) for own in (model, trusting))
            model = trusting if trusted < doubted - _CLEAR_GAIN else model
        forecast, spread = _forecast(model, trials), None
        if model.outputs.classifies:
            held = self._held_classes(forecast, rows, numbers)
        else:
            spread = Spread.fitted(forecast, errors := self._errors(forecast, rows), weights)
            scaled, bands = errors / spread.sizes(forecast), spread.bands(forecast)
            held = Held.of_values(numbers[rows], weights, scaled, bands)
        held = replace(held, unit_size=len(rows) / len(np.unique(training.units[rows])))
        return replace(model, limits=Limits(held, spread, []))

    def _forward(
        self, learner: ColumnLearner, cut: Cut, number: int, workers: Workers
    ) -> tuple[Trial, Ints, Floats] | None:
        """Learn one fold's model from the rows before a cut, and predict those after it.

        Return the trial, the rows that it predicted and their horizons, or None if either side of
        the cut has too few rows.
        """
        training, rows = self.training, self.training.rows
        before, after = rows[cut.before[rows]], rows[cut.after[rows]]
        # No limit brings a class that is new into a set, so its rows would only fill every set.
        for classes in training.targets.T if training.outputs.classifies else ():
            after = after[np.isin(classes[after], classes[before])]
        after = after[: len(self.folds[0].held)]
        folds = [Fold(*(part[cut.before[part]] for part in fold)) for fold in self.folds]
        folds = [fold for fold in folds if len(fold.train) >= _FEWEST_ROWS / 2 and len(fold.held)]
        if not (folds and len(after)):
            return None
        if isinstance(learner, TableLearner):
            # Its curves must end at the cut, as the final model's end at the last date.
            trains = [fold.train for fold in folds]
            learner = TableLearner(training._replace(rows=before), trains, False, self.seed)
        if (columns := learner.learned(*folds[number % len(folds)], number, workers)) is None:
            return None
        trial = self._trial(columns, learner.inputs, Fold(before[:_MOST_STORED], after), workers)
        return trial, after, cut.horizons[after]

    def _later(
        self, model: Model, learner: ColumnLearner, clock: Clock, numbers: Ints
    ) -> Later | None:
        """Try the learner at a clock's cuts. A large table has few folds, and so gets few cuts."""
        training = self.training
        cuts = clock.cuts(training.codes, training.rows)[: len(self.folds)]
        tried = self.workers.each(
            lambda at, workers: self._forward(learner, cuts[at], at, workers), range(len(cuts))
        )
        if not any(tried):
            return None
        trials, after, horizons = zip(*filter(None, tried), strict=True)
        forecast, rows = _forecast(model, list(trials)), np.concatenate(after)
        if (spread := model.limits.spread) is None:
            return Later(clock, self._held_classes(forecast, rows, numbers), np.zeros((0, 3)))
        found = self._errors(forecast, rows), spread.sizes(forecast), np.concatenate(horizons)
        return Later.of_values(clock, numbers[rows], training.weights(rows), *found)

    def _laters(self, model: Model, learner: ColumnLearner, numbers: Ints) -> list[Later]:
        """Return the scores past the end of each clock. Clocks that run together share theirs."""
        codes, tried, shared = self.training.codes, list[Later](), list[Later]()
        for clock in clocks_of(codes, self.training.instants):
            if like := next((own for own in tried if clock.runs_with(own.clock, codes)), None):
                shared.append(replace(like, clock=clock._replace(span=like.clock.span)))
            elif len(tried) < _MOST_CLOCKS and (own := self._later(model, learner, clock, numbers)):
                tried.append(own)
        return tried + shared
