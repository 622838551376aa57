"""Boosting a table's trees.

Each output gets a few *members*: boosted sums of trees, each with another size of tree. On a fold,
the held-out rows say when each member stops and how much it counts. The final model then boosts
the members that count again, on all the rows.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from nnklearn import _core
from nnklearn._learn.table.categories import CategoryMeans
from nnklearn._learn.table.curves import LISTED, Curves
from nnklearn._learn.table.trees import MOST_CATEGORIES, Binned, Forest, bins_for, edges_for
from nnklearn._learn.training import Training, halved
from nnklearn._learn.workers import Workers
from nnklearn._search.metrics import simd_setting
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Array, Floats, Ints

_PATIENCE = 40  # A member stops after so many trees that have not lowered the held-out loss.
_STEP = 10  # So many trees are grown between two looks at that loss.
_RATE, _HIGHEST_RATE = 0.1, 0.3
_SHARPNESS = 50  # A member's share falls as this power of its held-out loss.
_MOST_CHANCES = 50_000_000  # A cap on the boosted rows times the classes.
_MOST_BAGGED = 100_000  # A tree's splits are chosen on at most about so many rows.
_MOST_TRIED = 48  # A tree chooses among at most so many columns.
# The bytes that the trees may take in a pickle: so many, and so many more for each of the table's
# values.
_BYTES, _BYTES_PER_VALUE = 500_000, 12


def _by_size(n_rows: int, small: float, large: float) -> float:
    """Return an option that moves from `small` at 2,000 rows to `large` at 50,000."""
    return float(np.exp(np.interp(np.log(n_rows), np.log([2000, 50_000]), np.log([small, large]))))


class Style(NamedTuple):
    """The options of a member, as `Growth` and `Boosting` in cpp/learn describe them."""

    leaves: int
    cells: int
    thresholds: int
    sharper: float
    tree_columns: float
    split_columns: float
    split_ridge: float
    least: float
    rate: float
    ridge: float
    bag: float
    favour: float


class Member(NamedTuple):
    """What a fold found for one member."""

    style: Style
    length: float  # The number of its trees times its rate, for as many rows as the table has.
    share: float


class Boosted(NamedTuple):
    bins: Curves
    forests: list[Forest]
    members: list[list[Member]]  # For each output.


def _styles(n_rows: int, n_columns: int, classifies: bool) -> list[Style]:
    """Return the members' styles. The larger its trees, the more a member leaves to chance."""
    by_size = partial(_by_size, n_rows)
    middle = Style(
        leaves=round(by_size(20, 64) * np.clip(n_rows / 2000, 0.1, 1) ** 0.35),
        cells=32,
        thresholds=round(by_size(3, 12)),
        sharper=1.25,
        tree_columns=min(1, _MOST_TRIED / n_columns),
        split_columns=by_size(0.4, 0.8),
        split_ridge=3 if classifies else by_size(2, 8),
        least=0.01 if classifies else 3,
        rate=_RATE,
        ridge=1 if classifies else by_size(2, 8),
        bag=by_size(0.7, 0.5),
        favour=by_size(0.01, 0.6),
    )
    small = middle._replace(
        leaves=max(round(middle.leaves / 4), 3),
        thresholds=round(by_size(8, 16)),
        sharper=1,
        split_columns=by_size(0.7, 0.9),
    )
    large = middle._replace(
        leaves=4 * middle.leaves, thresholds=round(by_size(1, 4)), split_columns=by_size(0.25, 0.6)
    )
    return [middle, small, large]


class _Task(NamedTuple):
    """One output's targets for some binned rows, of which the first `n_trained` are learned."""

    binned: Binned
    n_trained: int
    targets: Array
    weights: Array
    start: Array
    classifies: bool
    coding: Floats
    n_bytes: float

    def most_trees(self, style: Style) -> float:
        """Return how many such trees the output may have, for the sake of bytes and of time."""
        affordable = self.n_bytes / (style.leaves * (11 + 2 * len(self.start)))
        return min(affordable, _by_size(self.n_trained, 1500, 3000))

    def booster(self, style: Style, seed: int) -> _core.Booster:
        style = style._replace(bag=min(style.bag, _MOST_BAGGED / self.n_trained))
        given = self.n_trained, self.targets, self.weights, self.start, self.classifies
        return _core.Booster(
            self.binned.bins, self.binned.categorical, *given, style, seed, simd_setting()
        )

    def forest(self, booster: _core.Booster, n_trees: int, share: float = 1) -> Forest:
        """Return a booster's first trees."""
        sizes, *splits, leaves = booster.trees()
        n_splits = int(sizes[:n_trees].sum())
        leaves = halved(leaves.reshape(-1, len(self.start))[: n_splits + n_trees])
        parents, columns, tests = (own[:n_splits] for own in splits)
        return Forest(sizes[:n_trees], parents, columns, tests, leaves, share * self.coding)


def _stopped_early(
    task: _Task, style: Style, seed: int, workers: Workers
) -> tuple[Forest, Style, float]:
    """Boost until the held-out loss stops falling. Return the best trees, their style and loss."""
    most = int(task.most_trees(style))
    # Where only a few trees can be afforded, they take longer steps.
    style = style._replace(rate=float(np.clip(60 / max(most, 1), style.rate, _HIGHEST_RATE)))
    booster = task.booster(style, seed)
    losses = [booster.loss()]
    while len(losses) <= min(most, int(np.argmin(losses)) + _PATIENCE):
        workers.tick()
        losses += booster.grow(min(_STEP, most + 1 - len(losses)), workers.threads)
    return task.forest(booster, int(np.argmin(losses))), style, min(losses)


def _boosted_again(task: _Task, member: Member, seed: int, workers: Workers) -> Forest:
    """Boost a member to its length, in steps as small as its share of the trees allows."""
    enough = np.ceil(member.length / _by_size(task.n_trained, 0.03, 0.05))
    n_trees = int(min(enough, member.share * task.most_trees(member.style)))
    rate = min(member.length / max(n_trees, 1), _HIGHEST_RATE)
    booster = task.booster(member.style._replace(rate=rate), seed)
    for done in range(0, n_trees, _STEP):
        workers.tick()
        booster.grow(min(_STEP, n_trees - done), workers.threads)
    return task.forest(booster, n_trees, member.share)


def _pooled(folds: list[list[Member]], n_rows: int) -> list[Member]:
    """Average each member over the folds, and drop those that count little."""
    lengths, shares = np.mean([[member[1:] for member in fold] for fold in folds], axis=0).T
    shares[shares < _by_size(n_rows, 0.15, 0.4) * shares.max()] = 0
    each = zip(folds[0], lengths, shares / shares.sum(), strict=True)
    return [Member(member.style, length, share) for member, length, share in each if share]


class TreeLearner(NamedTuple):
    training: Training
    used: Ints  # The columns of the codes that `inputs` gives for some rows.
    inputs: Callable[[Ints], Floats]
    sample: Floats  # The inputs on which the edges of the bins are chosen.

    @property
    def _most_rows(self) -> int:
        return _MOST_CHANCES // len(self.training.prior)

    def _binned(
        self, train: Ints, held: Ints, columns: Ints, workers: Workers
    ) -> tuple[Curves, Binned]:
        """Bin those rows. A column of many categories also gets bins of their mean targets."""
        sizes, rows = self.training.sizes[self.used], np.append(train, held)
        curves, own = bins_for(self.sample, sizes, columns), list[Array]()
        for at in columns[sizes[columns] > MOST_CATEGORIES]:
            means = CategoryMeans.of(self.training, self.used[at], train)
            for listed, of_rows in zip(means.table.T, means.of_rows.T, strict=True):
                edges = edges_for(of_rows[: len(self.sample)])
                curves.append((at, LISTED, edges.searchsorted(listed)))
                own.append(edges.searchsorted(of_rows))
        bins, matrix = Curves.of(curves), np.empty((len(curves), len(rows)), np.uint8)
        for piece in pieces(len(rows), 8 * len(self.used)):
            workers.tick()
            found = Binned.of(bins, self.inputs(rows[piece]), workers.threads)
            matrix[:, piece] = found.bins
        if own:
            matrix[-len(own) :, : len(train)] = own
        return bins, found._replace(bins=matrix)

    def _tasks(
        self, train: Ints, held: Ints, columns: Ints, workers: Workers
    ) -> tuple[Curves, list[_Task]]:
        training, outputs = self.training, self.training.outputs
        train = train[: self._most_rows]
        (bins, binned), rows = self._binned(train, held, columns, workers), np.append(train, held)
        targets = training.targets[rows] if outputs.classifies else training.numeric(rows)
        weights, tasks = training.weights(rows).astype(np.float32), []
        n_values = len(training.rows) * len(np.unique(training.sources[self.used]))
        n_bytes = (_BYTES + _BYTES_PER_VALUE * n_values) / len(outputs.slices)
        for own, output in zip(
            targets.T.astype(np.float32, order="C"), outputs.slices, strict=True
        ):
            start = training.prior[output]
            coding = np.eye(len(start), len(training.prior), output.start)
            if len(start) == 2:
                start, coding = np.diff(start), np.diff(coding, axis=0) / 2
            start = start.astype(np.float32)
            tasks.append(
                _Task(binned, len(train), own, weights, start, outputs.classifies, coding, n_bytes)
            )
        return bins, tasks

    def on_fold(
        self, train: Ints, held: Ints, columns: Ints, seed: int, workers: Workers, *, quick: bool
    ) -> Boosted:
        """Boost the members on those `columns` of the inputs, and weigh them by their losses.

        A `quick` model has only the member whose trees are of middle size.
        """
        training, (bins, tasks) = self.training, self._tasks(train, held, columns, workers)
        styles = _styles(len(training.rows), len(bins.columns), training.outputs.classifies)
        styles = styles[: 1 if quick else None]
        more = (min(len(training.rows), self._most_rows) / tasks[0].n_trained) ** 0.5
        jobs = [(task, style, seed + style.leaves) for task in tasks for style in styles]
        found = workers.each(lambda job, share: _stopped_early(*job, share), jobs)
        forests, members = [], list[list[Member]]()
        for first in range(0, len(found), len(styles)):
            own, used, losses = zip(*found[first : first + len(styles)], strict=True)
            shares = (np.add(losses, 1e-30) / (min(losses) + 1e-30)) ** -_SHARPNESS
            members.append([])
            for forest, style, share in zip(own, used, shares / shares.sum(), strict=True):
                members[-1].append(Member(style, more * len(forest.sizes) * style.rate, share))
                if share > 0.01:
                    forests.append(forest._replace(coding=share * forest.coding))
        return Boosted(bins, forests, members)

    def on_all(
        self, folds: list[list[list[Member]]], columns: Ints, seed: int, workers: Workers
    ) -> Boosted:
        """Boost on all the rows the members that counted on the folds."""
        rows = self.training.rows
        bins, tasks = self._tasks(rows, rows[:0], columns, workers)
        members = [_pooled(list(own), len(rows)) for own in zip(*folds, strict=True)]
        jobs = [
            (task, member, seed + member.style.leaves)
            for task, own in zip(tasks, members, strict=True)
            for member in own
        ]
        return Boosted(
            bins, workers.each(lambda job, share: _boosted_again(*job, share), jobs), members
        )
