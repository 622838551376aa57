"""Maps fitted without some of the rows, and the evidence that they give about those rows."""

from typing import NamedTuple

import numpy as np

from nnklearn._data.rows import as_floats
from nnklearn._learn.classes import Softmax
from nnklearn._learn.linear_maps import LinearFit, unlearned
from nnklearn._learn.maps import Map, Proposal, Space, Training, mapped, shares_of
from nnklearn._learn.plain import MOST_COMPONENTS, MOST_DENSE, Plain
from nnklearn._learn.pool import Pool
from nnklearn._learn.ramps import MOST_COLUMNS, Ramps, most_telling
from nnklearn._learn.table_maps import table_maps
from nnklearn._learn.values import Blend
from nnklearn._learn.views import Evidence, View
from nnklearn._learn.workers import Workers
from nnklearn._util.types import Array, Floats, Ints

FEWEST_POINTS = 20  # With fewer distinct rows, a choice would follow the noise.
_MOST_SAMPLED = 30_000  # Rows that a map is fitted on.
_MOST_SCREENED = 10_000  # Rows by which a wide table's columns are picked.
_MOST_HELD = 4000  # Enough to set a 90% quantile to within half a point.
_MOST_SCORES = 1_000_000  # Held rows times classes.
_FOLDS = 2  # On 16 tables, a third took half as long again for a test error 0.8% lower.
_SMALL = 600  # Below this many rows or groups, four folds hold them all out in turn.
_ENOUGH = 400  # A fold holds out this many, but between an eighth and a quarter of all.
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
    pool, groups = training.pool, training.groups
    n_units = len(rows) if groups is None else int(groups[rows].max()) + 1
    count = 1 if len(rows) >= _LARGE else _FOLDS if learns and n_units >= _SMALL else 4
    most = int(np.clip(_MOST_SCORES // max(pool.n_classes.sum(), 1), 300, _MOST_HELD)) // count
    period = max(round(n_units / np.clip(_ENOUGH, n_units / 8, n_units / 4)), n_units // most)
    if groups is not None:
        parts = rng.permutation(n_units)[groups[rows]] % period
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
        self._features: dict[int, Floats] = {}  # Of the sample, by the space's id.
        self._columns: dict[int | None, Ints] = {}  # Of a table, by the fold.
        self._raced: dict[tuple[int, int], Proposal] = {}  # By the space's id and the fold.

    def _sampled(self, space: Space, rows: Ints) -> Floats:
        """The features of the first of those rows, which are in the order of `self.rows`."""
        sample = self.rows[:_MOST_SAMPLED]
        inside = np.isin(sample, rows[:_MOST_SAMPLED])
        if inside.sum() < min(len(rows), _MOST_SAMPLED) // 2:  # A large group is held out.
            return space.features(self.training.codes[rows[:_MOST_SAMPLED]])
        return self._features[id(space)][inside]

    def _picked(self, rows: Ints, workers: Workers) -> Ints:
        workers.tick()
        training, rows = self.training, rows[:_MOST_SCREENED]
        if len(training.sizes) <= MOST_COLUMNS:
            return np.arange(len(training.sizes))
        return most_telling(training.codes[rows], training.sizes, training.targets(rows, 32))

    def _spaces(self) -> list[Space]:
        """Those worth trying."""
        training, seed = self.training, self.seed
        sizes, spaces = training.sizes, list[Space]()
        if self.learns:
            sample = self.rows[:_MOST_SAMPLED]
            codes = training.codes[sample]
            # Each fold picks its own columns, or the held rows' targets would have had a say.
            picked = self.workers.each(self._picked, [self.rows, *(f.train for f in self.folds)])
            self._columns = dict(zip([None, *range(len(self.folds))], picked, strict=True))
            ramps = Ramps.fitted(codes, sizes, np.unique(np.concatenate(picked)))
            if all(ramps.restricted(columns)[0].width for columns in picked):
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
            parts = space.by_column(np.eye(space.width), varies.astype(np.float64))
            told = np.bincount(space.columns, parts, len(training.sizes))
            return Proposal([unlearned(space.width)], shares_of(told))
        features = self._sampled(space, rows)
        if isinstance(space, Ramps):
            rng = np.random.default_rng([self.seed, fold or 0])
            own, used = space.restricted(self._columns[fold])
            found = table_maps(training, own, rows, features.take(used, 1), n_roles, rng, workers)
            return found._replace(maps=[one.widened(used, space.width) for one in found.maps])
        return LinearFit(training, space, rows, features).maps(self._shrinkage, n_roles)

    def points(self, space: Space, proposal: Proposal, workers: Workers) -> list[Array]:
        """Every point under each map."""
        codes = self.training.codes
        if len(self.rows) > _MOST_SAMPLED or id(space) not in self._features:
            return mapped(space, proposal.maps, codes, self.firsts, workers)
        places = np.argsort(self.rows)[np.searchsorted(np.sort(self.rows), self.firsts)]
        features = self._features[id(space)][places]
        return [one.rows(features, codes[self.firsts]) for one in proposal.maps]

    def _evidence(
        self, maps: list[Map], points: list[Array], whole: Pool, fold: Fold, workers: Workers
    ) -> list[Evidence]:
        """From the points of a pool under each map, of which only the training rows' are stored."""
        (pool, kept), evidence = whole.subset(fold.train), []
        for one, rows in zip(maps, points, strict=True):
            workers.tick()
            view = View.built(one, rows[kept], pool, self.device, workers.threads)
            queries = rows[whole.points[fold.held]]
            near = view.neighborhoods(queries, pool, one.ridges, workers.threads)
            evidence.append(view.evidence(queries, pool, near))
        return evidence

    def trials(self, jobs: list[tuple[Space, int]], n_roles: int) -> list[Trial]:
        """For each space and fold. The held rows are neither learned from nor stored."""

        def trial(job: tuple[Space, int], workers: Workers) -> Trial:
            space, fold = job[0], self.folds[job[1]]
            proposal = self._raced.get((id(space), job[1])) or self.propose(*job, n_roles, workers)
            points = self.points(space, proposal, workers)
            evidence = self._evidence(proposal.maps, points, self.training.pool, fold, workers)
            return Trial(proposal, points if isinstance(space, Ramps) else [], evidence)

        return self.workers.each(trial, jobs)

    def _sampled_trial(self, space: Space, n_roles: int, workers: Workers) -> Trial:
        """The first fold's, with only a sample of its rows stored."""
        train, held = self.folds[0].train[:_MOST_SAMPLED], self.folds[0].held
        proposal = self._raced[id(space), 0] = self.propose(space, 0, n_roles, workers)
        pool, kept = self.training.pool.subset(np.append(train, held))
        points = mapped(space, proposal.maps, self.training.codes, self.firsts[kept], workers)
        fold = Fold(*np.split(np.arange(len(pool.points)), [len(train)]))
        return Trial(proposal, [], self._evidence(proposal.maps, points, pool, fold, workers))

    def calibrated(
        self, roles: list[Evidence], held: Ints, tune: bool = True
    ) -> tuple[Softmax | Blend, Floats]:
        """With each held row's loss."""
        pool, weights = self.training.pool, self.training.weights(held)
        if pool.classifies:
            return Softmax.fitted(roles, pool.outputs, pool.targets[held], weights, tune)
        return Blend.fitted(roles, pool.numeric(held), weights)

    def contenders(self, n_roles: int) -> list[tuple[Space, list[Trial]]]:
        """The best space on the first fold, then any not clearly worse; with their trials."""
        if len(spaces := self._spaces()) == 1:
            return [(spaces[0], [])]
        held, whole = self.folds[0].held, len(self.folds[0].train) <= _MOST_SAMPLED
        if whole:
            trials = self.trials([(one, 0) for one in spaces], n_roles)
        else:
            trials = self.workers.each(lambda one, w: self._sampled_trial(one, n_roles, w), spaces)
        losses = [self.calibrated(one.evidence, held, tune=False)[1] for one in trials]
        weighted = np.array(losses) * self.training.weights(held)
        order = np.argsort(weighted.sum(axis=1), kind="stable")
        behind = weighted - weighted[order[0]]
        close = behind.mean(axis=1) <= _CLEARLY * behind.std(axis=1) / np.sqrt(len(held))
        return [(spaces[i], [trials[i]] if whole else []) for i in order if close[i]]
