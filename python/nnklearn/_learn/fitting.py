"""Maps fitted without some of the rows, and the evidence that they give about those rows."""

from typing import NamedTuple

import numpy as np

from nnklearn._data.rows import as_floats
from nnklearn._learn.classes import Softmax
from nnklearn._learn.linear_maps import LinearFit, unlearned
from nnklearn._learn.maps import Proposal, Space, Training, mapped, shares_of
from nnklearn._learn.plain import MOST_COMPONENTS, MOST_DENSE, Plain
from nnklearn._learn.ramps import MOST_COLUMNS, Ramps, most_telling
from nnklearn._learn.table_maps import table_maps
from nnklearn._learn.values import Blend
from nnklearn._learn.views import Evidence, View
from nnklearn._learn.workers import Workers
from nnklearn._util.types import Array, Floats, Ints

FEWEST_POINTS = 20  # With fewer distinct rows, a choice would follow the noise.
_MOST_SAMPLED = 30_000  # Rows that a map is fitted on.
_MOST_HELD = 4000  # Enough to set a 90% quantile to within half a point.
_MOST_SCORES = 1_000_000  # Held rows times classes.
_FOLDS = 2  # On 16 tables, a third took half as long again for a test error 0.8% lower.
_SMALL = 600  # Below this many rows, four folds hold them all out in turn.
_LARGE = 100_000  # From here on one fold, since each keeps its own indexes.
_WIDE = 24  # With this many numeric columns, a frame may hold an embedding.
_CLEARLY = 2.0  # Standard errors by which a space must lose to be dropped.


class Fold(NamedTuple):
    train: Ints
    held: Ints


class Trial(NamedTuple):
    proposal: Proposal
    rows: list[Array]  # Every point under each map, if the maps are to be kept.
    evidence: list[Evidence]


def _folds(training: Training, rows: Ints, rng: np.random.Generator, learns: bool) -> list[Fold]:
    """Disjoint held parts: whole groups, or else a share of each class. `rows` are shuffled."""
    pool, count = training.pool, _FOLDS if len(rows) < _LARGE else 1
    most = int(np.clip(_MOST_SCORES // max(pool.n_classes.sum(), 1), 300, _MOST_HELD)) // count
    period = max(round(len(rows) / np.clip(400, len(rows) / 8, len(rows) / 4)), len(rows) // most)
    count = count if learns and len(rows) >= _SMALL else 4
    if training.groups is not None:
        _, groups = np.unique(training.groups[rows], return_inverse=True)
        parts = rng.permutation(groups.max() + 1)[groups] % min(period, max(8, groups.max() // 200))
    elif pool.classifies:
        labels, parts = pool.targets[rows, 0], np.empty(len(rows), np.int64)
        parts[np.argsort(labels, kind="stable")] = np.arange(len(rows)) % period
        parts[np.bincount(labels)[labels] == 1] = -1
    else:
        parts = np.arange(len(rows)) % period
    used = np.unique(parts[parts >= 0])[:count]
    folds = [Fold(rows[parts != part], rows[parts == part][:most]) for part in used]
    return [fold for fold in folds if len(fold.train)]


class Fitting:
    """The state of one `fit`."""

    def __init__(
        self,
        training: Training,
        rng: np.random.Generator,
        device: str,
        workers: Workers,
    ) -> None:
        self.training, self.device, self.workers = training, device, workers
        self.seed = int(rng.integers(2**31))
        pool = training.pool
        # Sorted by their contents first, so that nothing depends on the order of the rows.
        rows = np.flatnonzero(pool.points >= 0)
        rows = rows[np.lexsort([pool.weights[rows], *pool.targets[rows].T, pool.points[rows]])]
        self.firsts = rows[np.searchsorted(pool.points[rows], np.arange(len(pool.keys)))]
        self.rows = rng.permutation(rows)
        varies = bool(np.ptp(pool.targets[rows], axis=0).any())
        self.learns = varies and len(pool.keys) >= FEWEST_POINTS
        self.folds = _folds(training, self.rows, rng, self.learns)
        self.learns &= bool(self.folds) and min(len(f.train) for f in self.folds) >= 8
        self._shrinkage = 0.0
        self._features: dict[int, Floats] = {}

    def _sampled(self, space: Space, rows: Ints) -> Floats:
        """The features of the first of those rows, which are in the order of `self.rows`."""
        sample = self.rows[:_MOST_SAMPLED]
        inside = np.isin(sample, rows[:_MOST_SAMPLED])
        if inside.sum() < min(len(rows), _MOST_SAMPLED) // 2:  # A large group is held out.
            return space.features(self.training.codes[rows[:_MOST_SAMPLED]])
        return self._features[id(space)][inside]

    def spaces(self) -> list[Space]:
        """Those worth trying."""
        training, seed = self.training, self.seed
        sizes, spaces = training.sizes, list[Space]()
        if self.learns:
            sample = self.rows[:_MOST_SAMPLED]
            codes = training.codes[sample]
            columns = most_telling(codes, sizes, training.targets(sample, 32))
            if (ramps := Ramps.fitted(codes, sizes, columns)).width:
                spaces.append(ramps)
                self._features[id(ramps)] = ramps.features(codes)
            numbers = np.count_nonzero(sizes == 0)
            if numbers >= min(_WIDE, len(sizes)) or len(sizes) > MOST_COLUMNS or not spaces:
                spaces.append(self._plain(sample, seed))
            return spaces
        unit = len(sizes) > MOST_DENSE and not sizes.any()
        return [Plain.fitted(training.codes[self.firsts[:_MOST_SAMPLED]], sizes, unit, seed)]

    def _plain(self, sample: Ints, seed: int) -> Plain:
        """Unit rows or standardised columns, and the shrinkage, by a linear fit's held loss."""
        training, fold = self.training, self.folds[0]
        sizes = training.sizes
        if sizes.any() or len(sizes) < _WIDE:
            units = [False]
        elif len(sizes) > MOST_DENSE:
            units = [True]
        elif len(sizes) > MOST_COMPONENTS:
            # A projection costs too much to try both. An embedding's columns are of one scale.
            values = np.nan_to_num(as_floats(training.codes[sample[:1000]]))
            sizes_of = np.abs(values).max(axis=0)
            units = [sizes_of.max() <= 100 * np.median(sizes_of[sizes_of > 0])]
        else:
            units = [False, True]

        def attempt(unit: bool, workers: Workers) -> tuple[float, float, Plain]:
            workers.tick()
            space = Plain.fitted(training.codes[sample], sizes, unit, seed)
            self._features[id(space)] = np.ascontiguousarray(space.features(training.codes[sample]))
            fit = LinearFit(training, space, fold.train, self._sampled(space, fold.train))
            loss, shrinkage = fit.best_shrinkage(
                fold.held, space.features(training.codes[fold.held])
            )
            # In a near tie unit rows win, since the unlearned metric is better for them.
            return loss * (0.97 if unit else 1), shrinkage, space

        tried = self.workers.each(attempt, units)
        _, self._shrinkage, best = min(tried, key=lambda one: one[0])
        for *_, space in tried:
            if space is not best:
                del self._features[id(space)]
        return best

    def propose(self, space: Space, fold: int | None, n_roles: int, workers: Workers) -> Proposal:
        """Fitted on a fold's training rows, or on all."""
        workers.tick()
        training, rows = self.training, self.rows if fold is None else self.folds[fold].train
        if not self.learns:
            assert isinstance(space, Plain)
            varies = np.ptp(space.features(training.codes[self.firsts[:1000]]), axis=0) > 0
            told = varies if space.projection is None else np.square(space.projection) @ varies
            told = np.bincount(space.columns, told, len(training.sizes))
            return Proposal([unlearned(space.width)], shares_of(told))
        features = self._sampled(space, rows)
        if isinstance(space, Ramps):
            rng = np.random.default_rng([self.seed, fold or 0])
            return table_maps(training, space, rows, features, n_roles, rng, workers)
        return LinearFit(training, space, rows, features).maps(self._shrinkage, n_roles)

    def points(self, space: Space, proposal: Proposal, workers: Workers) -> list[Array]:
        """Every point under each map."""
        codes = self.training.codes
        if len(self.rows) > _MOST_SAMPLED or id(space) not in self._features:
            return mapped(space, proposal.maps, codes, self.firsts, workers)
        places = np.argsort(self.rows)[np.searchsorted(np.sort(self.rows), self.firsts)]
        features = self._features[id(space)][places]
        return [one.rows(features, codes[self.firsts]) for one in proposal.maps]

    def trials(self, jobs: list[tuple[Space, int]], n_roles: int) -> list[Trial]:
        """For each space and fold. The held rows are neither learned from nor stored."""

        def trial(job: tuple[Space, int], workers: Workers) -> Trial:
            space, fold, whole = job[0], self.folds[job[1]], self.training.pool
            proposal = self.propose(space, job[1], n_roles, workers)
            (pool, kept), points = whole.subset(fold.train), self.points(space, proposal, workers)
            evidence = []
            for one, rows in zip(proposal.maps, points, strict=True):
                workers.tick()
                view = View.built(one, rows[kept], pool, self.device, workers.threads)
                queries = rows[whole.points[fold.held]]
                near = view.neighborhoods(queries, pool, one.ridges, workers.threads)
                evidence.append(view.evidence(queries, pool, near))
            return Trial(proposal, points if isinstance(space, Ramps) else [], evidence)

        # A large fit has time to fill the threads within each trial, and no memory to spare.
        if len(self.rows) >= _LARGE:
            return [trial(job, self.workers) for job in jobs]
        return self.workers.each(trial, jobs)

    def calibrated(
        self, roles: list[Evidence], held: Ints, tune: bool = True
    ) -> tuple[Softmax | Blend, Floats]:
        """With each held row's loss."""
        pool, weights = self.training.pool, self.training.weights(held)
        if pool.classifies:
            return Softmax.fitted(roles, pool.outputs, pool.targets[held], weights, tune)
        return Blend.fitted(roles, pool.numeric(held), weights)

    def contenders(self, trials: list[Trial]) -> list[int]:
        """From the first fold: the best space, then any that is not clearly worse."""
        if len(trials) == 1:
            return [0]
        held = self.folds[0].held
        losses = [self.calibrated(one.evidence, held, tune=False)[1] for one in trials]
        weighted = np.array(losses) * self.training.weights(held)
        order = np.argsort(weighted.sum(axis=1), kind="stable")
        behind = weighted - weighted[order[0]]
        close = behind.mean(axis=1) <= _CLEARLY * behind.std(axis=1) / np.sqrt(len(held))
        return [int(place) for place in order if close[place]]
