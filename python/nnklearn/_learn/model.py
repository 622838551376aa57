"""What an Auto estimator has learned, and the arithmetic of its answers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from nnklearn._data.folds import row_keys
from nnklearn._data.rows import Table
from nnklearn._learn.blend import Blend
from nnklearn._learn.coverage import Held, Spread, noise_of
from nnklearn._learn.curves import NUMBER
from nnklearn._learn.embedding import EmbeddingModel
from nnklearn._learn.neighbors import NEAREST, Near, Neighbors, Points
from nnklearn._learn.plain import MOST_DENSE
from nnklearn._learn.rows import Rows
from nnklearn._learn.table import TableModel
from nnklearn._learn.training import MOST_TARGETS, Outputs
from nnklearn._learn.workers import Workers
from nnklearn._search.index import Index
from nnklearn._util.checks import thread_count
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Array, Floats, Ints

ColumnModel: TypeAlias = TableModel | EmbeddingModel

USUAL_SHARE = 0.99  # Of the rows, whose distance from the others is no surprise.
_NO_VOTE = 1e-3  # The odds of a class that came after `fit`, where none of its rows is near.


def adjusts_rows(columns: ColumnModel, outputs: Outputs) -> bool:
    """Whether a row's vote is set against its own scores, or else against the prior.

    The first costs memory for each row and class, and an embedding's scores move with its rows.
    """
    few = isinstance(columns, TableModel) and len(outputs.owners) <= MOST_TARGETS
    return few or not outputs.classifies


def mapped(
    function: Callable[[Floats], Array],
    inputs: Callable[[Ints], Floats],
    rows: Ints,
    workers: Workers,
) -> Array:
    """A function of a column model's inputs for those rows, a piece at a time."""
    first = function(read := inputs(rows[:1] if len(rows) else np.zeros(1, np.int64)))
    out = np.empty((len(rows), *first.shape[1:]), first.dtype)

    def fill(piece: slice, workers: Workers) -> None:
        workers.tick()
        out[piece] = function(inputs(rows[piece]))

    workers.each(fill, pieces(len(rows), 32 * (read.size + first.size)) if len(rows) else ())
    return out


class Answer(NamedTuple):
    """For a piece of the queries, as (queries, scores)."""

    near: Near
    scores: Floats
    observed: Floats
    expected: Floats
    doubt: Floats  # 1 among the rows; past that, how many times further than nearly all were.


@dataclass(frozen=True)
class Model:
    columns: ColumnModel
    outputs: Outputs
    prior: Floats  # It is −∞ for a class that a table's scores do not know.
    blend: Blend
    usual_distance: float
    held: Held
    spread: Spread | None

    def expected(self, parts: Floats) -> Floats:
        """The values or probabilities that the columns alone give."""
        scores = self.blend.scores(self.outputs, parts)
        return self.outputs.softmax(self.prior + scores) if self.outputs.classifies else scores

    def answer(self, near: Near, parts: Floats, observed: Floats, of_points: Array) -> Answer:
        """`of_points` is what is expected of each. If it is empty, the prior is."""
        expected = near.mean(of_points) if len(of_points) else np.exp(self.prior) + 0 * observed
        doubt = np.maximum(near.distance / self.usual_distance, 1)[:, None]
        return Answer(near, self.blend.scores(self.outputs, parts), observed, expected, doubt)

    def trust(self, answer: Answer) -> Floats:
        """What multiplies all that moves a logit from its prior. Values are not drawn in."""
        return answer.doubt ** (-2.0 if self.outputs.classifies else 0)

    def terms(self, answer: Answer) -> tuple[Floats, Floats, Floats]:
        """What the prior, the columns and the rows add to the values or logits."""
        outputs, blend, trust = self.outputs, self.blend, self.trust(answer)
        prior = self.prior * (1 + trust * blend.tilt[outputs.owners])
        columns = trust * answer.scores
        rows = trust * (blend.vote(outputs, answer.observed) - blend.vote(outputs, answer.expected))
        if (new := np.isinf(self.prior)).any():
            # The columns say nothing of a later class, so its odds are those of its rows' votes.
            logits, votes = prior + columns + rows, answer.observed[:, new]
            others = np.nan_to_num(outputs.within(np.logaddexp, logits), neginf=0)
            prior[:, new] = others[:, new] + np.log(_NO_VOTE)
            rows[:, new] = np.log1p(votes / _NO_VOTE) - np.log1p(-votes / (1 + _NO_VOTE))
        return prior, columns, rows

    def totals(self, answer: Answer) -> Floats:
        prior, columns, rows = self.terms(answer)
        return prior + columns + rows


def ends_of(columns: ColumnModel, codes: Table) -> Floats:
    """The least and the greatest value of each number that a table's model reads, but for dates."""
    if not isinstance(columns, TableModel):
        return np.zeros((2, 0))
    parts = (columns.read(codes[piece]) for piece in pieces(codes.shape[0], 8 * len(columns.used)))
    lowest, highest = zip(
        *((np.fmin.reduce(one), np.fmax.reduce(one)) for one in parts), strict=True
    )
    ends = np.fmin.reduce(lowest), np.fmax.reduce(highest)
    return np.where(columns.curves.readings == NUMBER, ends, np.nan)


def _coordinates_and_expected(
    model: Model, codes: Table, rows: Ints, workers: Workers
) -> tuple[Array, Array]:
    columns = model.columns
    adjusted = rows if adjusts_rows(columns, model.outputs) else rows[:0]

    def inputs(some: Ints) -> Floats:
        return columns.read(codes[some])

    expected = mapped(lambda one: model.expected(columns.parts(one)), inputs, adjusted, workers)
    return mapped(columns.rows, inputs, rows, workers), expected


class Stored(NamedTuple):
    """The rows under a model. This is built again from them when the model is loaded."""

    neighbors: Neighbors
    expected: Array  # For each point, if it is adjusted by its own scores; else empty.
    ends: Floats

    @classmethod
    def built(
        cls, model: Model, codes: Table, rows: Rows, device: str, n_jobs: int | None
    ) -> "Stored":
        numeric, workers = model.outputs.numeric(rows.targets), Workers(thread_count(n_jobs))
        points, firsts = Points.of(row_keys(codes), rows.weights[rows.used], numeric)
        coordinates, expected = _coordinates_and_expected(model, codes, firsts, workers)
        index = Index(coordinates, copy=False, device=device, n_jobs=n_jobs)
        neighbors = Neighbors(points, index, model.columns.weighing)
        return cls(neighbors, expected, ends_of(model.columns, codes))

    def extended(self, model: Model, codes: Table, targets: Array, weights: Floats) -> "Stored":
        numeric = model.outputs.numeric(targets)
        points, firsts = self.neighbors.points.extended(row_keys(codes), weights, numeric)
        coordinates, more = _coordinates_and_expected(model, codes, firsts, Workers())
        both = np.vstack([self.ends, ends_of(model.columns, codes)])
        ends = np.array([np.fmin.reduce(both), np.fmax.reduce(both)])
        neighbors = self.neighbors.changed(points, coordinates)
        return Stored(neighbors, np.vstack([self.expected, more]), ends)

    def _excess(self, columns: ColumnModel, values: Floats) -> Floats:
        """By how many ranges each query lies outside the rows', in the columns that matter.

        A table's metric shortens such distances, so they are measured apart.
        """
        if not self.ends.size:
            return np.zeros((len(values), 1))
        lowest, highest = self.ends
        beyond = np.fmax(lowest - values, values - highest)
        ranges = np.fmax(beyond / np.where(highest > lowest, highest - lowest, np.inf), 0)
        return (np.minimum(ranges, 1e9) * columns.importances).sum(axis=1, keepdims=True)

    def answers(
        self, model: Model, codes: Table, recall: float, n_jobs: int | None, progress: bool
    ) -> Iterator[Answer]:
        columns, threads, k = model.columns, thread_count(n_jobs), model.columns.weighing.candidates
        scores = len(model.prior) * (16 if model.outputs.classifies else 4 * k)
        size = 8 * (3 * min(len(columns.used), MOST_DENSE) + scores + 8 * k)
        for piece in pieces(codes.shape[0], size, threads=threads, progress=progress):
            inputs = columns.read(codes[piece])
            near = self.neighbors.near(columns.rows(inputs, threads), recall, n_jobs)
            observed = near.mean(self.neighbors.points.means)
            answer = model.answer(near, columns.parts(inputs, threads), observed, self.expected)
            yield answer._replace(doubt=np.maximum(answer.doubt, 1 + self._excess(columns, inputs)))

    def half_widths(self, model: Model, answer: Answer, coverage: float) -> Floats:
        """Of the intervals, in the targets' units."""
        points, near, totals = self.neighbors.points, answer.near, model.totals(answer)
        if model.spread is None:
            return np.full(totals.shape, np.inf)
        limits, bands = np.empty(totals.shape), model.spread.bands(totals)
        for output, own in enumerate(bands.T):
            for band in np.unique(own).tolist():
                limits[own == band, output] = model.held.limit(coverage, output, band)
            if (unknown := np.isinf(limits[:, output])).any():
                limits[unknown, output] = model.held.limit(coverage, output)
        noise = noise_of(near, points.means, points.variances, self.expected)
        sizes = model.spread.sizes(totals, noise, near.distance) * answer.doubt
        return limits * sizes * model.outputs.scale


def with_usual_distance(model: Model, stored: Stored, codes: Table) -> Model:
    """The final metric is not any fold's, so the distances of those stored rows count too."""
    if len(index := stored.neighbors.index) <= NEAREST:
        return model
    found = index.search(model.columns.rows(model.columns.read(codes)), NEAREST + 1)
    usual = float(np.quantile(found.distances[:, 1:].mean(axis=1), USUAL_SHARE))
    return replace(model, usual_distance=max(usual, model.usual_distance))


def counted(model: Model, codes: Table, targets: Array, weights: Floats) -> Model:
    """An embedding's class means and prior follow its rows. Negative weights take rows out."""
    if not (isinstance(model.columns, EmbeddingModel) and model.outputs.classifies):
        return model
    columns = model.columns.counted(codes, model.outputs.numeric(targets), weights)
    return replace(model, columns=columns, prior=model.outputs.prior(columns.masses))


def with_classes(model: Model, places: list[Ints], n_classes: Ints) -> Model:
    """Under other classes, among which each output's old ones have those places, or −1."""
    outputs, kept = replace(model.outputs, n_classes=n_classes), np.concatenate(places) >= 0
    new = np.concatenate([own + one.start for own, one in zip(places, outputs.slices, strict=True)])
    shape = len(kept), len(outputs.owners)
    moved = sparse.csr_array((np.ones(kept.sum()), (np.flatnonzero(kept), new[kept])), shape)
    columns, prior = model.columns.with_scores(moved), np.full(shape[1], -np.inf)
    prior[new[kept]] = model.prior[kept]
    if isinstance(columns, EmbeddingModel):
        prior = outputs.prior(columns.masses)
    strata = [own[old] for own, old in zip(places, model.held.strata.T, strict=True)]
    held = replace(model.held, strata=np.column_stack(strata))
    return replace(model, columns=columns, outputs=outputs, prior=prior, held=held)
