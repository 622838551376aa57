"""The stored rows under a model, and the queries' answers. None of this is saved."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnklearn._data.equal_rows import Keys, first_equal_rows, ranks_by_value, row_keys
from nnklearn._data.frames import Schema
from nnklearn._data.rows import Table, as_floats
from nnklearn._learn.coverage.spread import Forecast
from nnklearn._learn.embedding.column_model import EmbeddingModel
from nnklearn._learn.embedding.plain import MOST_DENSE
from nnklearn._learn.model import USUAL_SHARE, Answer, ColumnModel, Model, adjusts_rows, mapped
from nnklearn._learn.neighbors import NEAREST, Points, PointSearch
from nnklearn._learn.rows import Rows
from nnklearn._learn.workers import Workers
from nnklearn._search.index import Index
from nnklearn._util.checks import thread_count
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Array, Floats, Ints


class Ranges(NamedTuple):
    """The ranges of the stored numbers.

    A learned metric shortens distances outside them, so how far a query lies outside is measured
    apart from its distances.
    """

    columns: Ints
    importances: Floats
    lowest: Floats
    highest: Floats

    @classmethod
    def of(cls, model: ColumnModel, schema: Schema, codes: Table) -> "Ranges":
        """Measure the ranges of the numbers. Dates have none, since a later date is ordinary."""
        watched = ((schema.sizes == 0) & (schema.kinds != "date"))[model.used]
        if isinstance(model, EmbeddingModel) and not model.space.has_ranges:
            watched[:] = False
        none = np.full(watched.sum(), np.nan)
        return cls(model.used[watched], model.importances[watched], none, none).widened(codes)

    def widened(self, codes: Table) -> "Ranges":
        lowest, highest = self.lowest, self.highest
        for piece in pieces(codes.shape[0], 8 * len(self.columns) + 1):
            values = as_floats(codes[piece][:, self.columns])
            lowest = np.fmin(lowest, np.fmin.reduce(values))
            highest = np.fmax(highest, np.fmax.reduce(values))
        return self._replace(lowest=lowest, highest=highest)

    def beyond(self, codes: Table) -> Floats:
        """Return how far each value lies outside its column's range. It is negative inside."""
        values = as_floats(codes[:, self.columns])
        return np.fmax(self.lowest - values, values - self.highest)

    def excess(self, codes: Table) -> Floats | float:
        """Return by how many ranges each query lies outside, weighting columns by importance."""
        if not ((beyond := self.beyond(codes)) > 0).any():
            return 0.0
        widths = np.where(self.highest > self.lowest, self.highest - self.lowest, np.inf)
        ranges = np.minimum(np.fmax(beyond / widths, 0), 1e9)
        return (ranges * self.importances).sum(axis=1, keepdims=True)


def _coordinates_and_expected(
    model: Model, codes: Table, rows: Ints, workers: Workers
) -> tuple[Array, Array]:
    columns = model.columns
    adjusted = rows if adjusts_rows(columns, model.outputs) else rows[:0]

    def inputs(some: Ints) -> Floats:
        return columns.read(codes[some])

    expected = mapped(lambda read: model.expected(columns.parts(read)), inputs, adjusted, workers)
    return mapped(columns.rows, inputs, rows, workers), expected


class Indexed(NamedTuple):
    neighbors: PointSearch
    # What the columns alone predict for each point. It is empty if the prior is expected of all.
    expected: Array
    ranges: Ranges
    keys: Keys  # The `row_keys` of the points, by which a new row finds those that it may equal.

    @classmethod
    def built(
        cls, model: Model, schema: Schema, codes: Table, rows: Rows, device: str, n_jobs: int | None
    ) -> "Indexed":
        numeric, workers = model.outputs.numeric(rows.targets), Workers(thread_count(n_jobs))
        keys = row_keys(codes)
        points, firsts = Points.of(ranks_by_value(codes, keys), rows.stored_weights, numeric)
        coordinates, expected = _coordinates_and_expected(model, codes, firsts, workers)
        index = Index(coordinates, copy=False, device=device, n_jobs=n_jobs)
        neighbors = PointSearch(points, index, model.columns.weighing)
        return cls(neighbors, expected, Ranges.of(model.columns, schema, codes), keys[firsts])

    @property
    def points(self) -> Points:
        return self.neighbors.points

    def _equal_points(self, codes: Table, keys: Keys, stored: Callable[[Ints], Table]) -> Ints:
        """Return the point that each of these rows equals, or −1."""
        of_row = self.points.of_row
        rows = np.flatnonzero(np.isin(self.keys, keys)[of_row])
        if not len(rows):
            return np.full(len(keys), -1)
        suspects, firsts = np.unique(of_row[rows], return_index=True)
        equal = first_equal_rows(stored(rows[firsts]), codes)[len(suspects) :]
        return np.append(suspects, -1)[np.minimum(equal, len(suspects))]

    def extended(
        self, model: Model, codes: Table, rows: Rows, stored: Callable[[Ints], Table]
    ) -> "Indexed":
        """Add rows with these codes. `stored` gives the codes of the rows that are here already."""
        keys = row_keys(codes)
        of_row = self._equal_points(codes, keys, stored)
        new = np.flatnonzero(of_row < 0)
        sets = ranks_by_value(codes, keys)[new]
        _, firsts, numbers = np.unique(sets, return_index=True, return_inverse=True)
        of_row[new], firsts = self.points.n_points + numbers, new[firsts]
        numeric = model.outputs.numeric(rows.targets)
        points = self.points.extended(of_row, rows.stored_weights, numeric)
        coordinates, expected = _coordinates_and_expected(model, codes, firsts, Workers())
        return Indexed(
            self.neighbors.changed(points, coordinates),
            np.vstack([self.expected, expected]),
            self.ranges.widened(codes),
            np.append(self.keys, keys[firsts]),
        )

    def answers(
        self, model: Model, codes: Table, recall: float, n_jobs: int | None, progress: bool
    ) -> Iterator[Answer]:
        columns, threads, k = model.columns, thread_count(n_jobs), model.columns.weighing.candidates
        scores = 16 * len(model.prior) + 4 * k * self.expected.shape[1] * bool(len(self.expected))
        size = 8 * (3 * min(len(columns.used), MOST_DENSE) + scores + 8 * k)
        for piece in pieces(codes.shape[0], size, threads=threads, progress=progress):
            inputs = columns.read(some := codes[piece])
            near = self.neighbors.near(columns.rows(inputs, threads), recall, n_jobs)
            parts, observed = columns.parts(inputs, threads), near.mean(self.points.means)
            yield model.answer(near, parts, observed, self.expected, self.ranges.excess(some))

    def forecast(self, model: Model, answers: Iterable[Answer]) -> Forecast:
        points = self.points
        moments = [] if model.outputs.classifies else [points.means, points.variances]
        return Forecast.joined([model.forecast(piece, moments, self.expected) for piece in answers])

    def with_usual_distance(self, model: Model, codes: Table) -> Model:
        """Raise the model's usual distance to that of a sample of the stored rows, if it is lower.

        The folds measured it under their own metrics, and the final metric is not any fold's.
        """
        if len(index := self.neighbors.index) <= NEAREST:
            return model
        found = index.search(model.columns.rows(model.columns.read(codes)), NEAREST + 1)
        usual = float(np.quantile(found.distances[:, 1:].mean(axis=1), USUAL_SHARE))
        return replace(model, usual_distance=max(usual, model.usual_distance))
