"""Metrics that are a linear map away from one of the index's.

An index over the mapped rows only proposes. Its proposals are measured from the differences of the
rows themselves, so ties and boundaries fall where they would without it.

The bound. Let u and v be a query and a row, centred and scaled, and r = ‖u‖ + ‖v‖. Centring,
scaling and measuring each err by a few roundings of terms that are at most r, so a proposed
distance is within γr of the measured one, where γ = 16(d + 2)ε for d columns. If a rotation
follows, with largest singular value s, then its factorisation and the quadratic form each move a
squared distance by at most γ(sr)², and hence a distance by at most √γ·sr.
"""

from typing import NamedTuple

import numpy as np

from nnklearn._data.rows import Table, as_floats, check_values
from nnklearn._search.backends.cpu import CpuBackend
from nnklearn._search.metrics import checked_metric
from nnklearn._search.protocols import Batch, Radius, RadiusSearch, Subsetting
from nnklearn._search.selection import Nearest, Ragged
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Floats, Ints

# While ties may hide a nearer row, each round asks for this many times more proposals. All the
# earlier rounds together then add a third to the work of the last.
_GROWTH = 4


def _rounding(width: int) -> float:
    return 16 * (width + 2) * float(np.finfo(np.float64).eps)


class Form(NamedTuple):
    """The distance (Σ wⱼ|δⱼ|ᵖ)^(1/p) of a difference δ; or √(δᵀWδ), if the weights are a matrix."""

    weights: Floats
    p: float = 2
    divides: bool = False  # Whether the terms are divided by the weights, and not multiplied.
    squared: bool = False  # Whether the root is left out.

    def measure(self, differences: Floats) -> Floats:
        if self.weights.ndim == 2:
            sums = np.maximum(np.einsum("ij,ij->i", differences @ self.weights, differences), 0)
        else:
            terms = np.square(differences) if self.p == 2 else np.abs(differences) ** self.p
            terms = terms / self.weights if self.divides else terms * self.weights
            sums = np.einsum("ij->i", terms)
        return sums if self.squared else sums ** (1 / self.p)


class _Map(NamedTuple):
    """The linear map under which a form becomes a plain Minkowski distance."""

    centre: Floats
    scales: Floats
    rotation: Floats | None
    error: float  # The most that a proposed distance is off, for each unit of r.

    def scaled(self, rows: Floats) -> Floats:
        return (rows - self.centre) * self.scales

    def rotated(self, scaled: Floats) -> Floats:
        return scaled if self.rotation is None else scaled @ self.rotation


def _map_of(form: Form, rows: Floats) -> _Map | None:
    """Return the form's map, or None if the form is not a norm."""
    weights, rounding = form.weights, _rounding(rows.shape[1])
    centre = rows.mean(axis=0)
    if not (1 <= form.p < np.inf and np.isfinite(weights).all()):
        return None
    if weights.ndim == 1:
        if np.any(weights <= 0 if form.divides else weights < 0):
            return None
        scales = weights ** ((-1 if form.divides else 1) / form.p)
        return _Map(centre, scales, None, rounding)
    # With a unit diagonal, columns in very different units do not loosen the bound.
    scales = np.sqrt(np.where(weights.diagonal() > 0, weights.diagonal(), 1))
    values, vectors = np.linalg.eigh((weights + weights.T) / 2 / np.outer(scales, scales))
    largest = np.abs(values).max()
    if values[0] < -rounding * largest / 2:
        return None
    rotation = vectors * np.sqrt(np.maximum(values, 0))
    return _Map(centre, scales, rotation, float(np.sqrt(rounding * largest)))


def _lengths(rows: Floats) -> Floats:
    """Return each row's 1-norm, which is at least as large as any of its other p-norms."""
    return np.einsum("ij->i", np.abs(rows))


class MappedRows(RadiusSearch, Subsetting):
    """Searches dense rows under a `Form`."""

    metric = None
    label = "A metric with weights"

    def __init__(self, rows: Table, form: Form, mapping: _Map, threads: int) -> None:
        self.rows, self._form, self._map = rows, form, mapping
        scaled = mapping.scaled(as_floats(rows))
        self._reach = _lengths(scaled).max()
        metric = checked_metric("minkowski", form.p)
        self._proposer = CpuBackend.over(mapping.rotated(scaled), "X", metric, threads)

    @classmethod
    def over(cls, rows: Table, form: Form, threads: int) -> "MappedRows | None":
        """Return None if no map turns the form into a metric of the index."""
        mapping = _map_of(form, as_floats(rows))
        try:
            return mapping and cls(rows, form, mapping, threads)
        except ValueError:  # The map leaves the index's range.
            return None

    def subset(self, places: Ints, threads: int) -> "MappedRows":
        return MappedRows(self.rows[places], self._form, self._map, threads)

    def prepare(self, table: Table) -> Table:
        return as_floats(table)

    def query_bytes(self, table: Table, k: int) -> int:
        return 32 * table.shape[1] + 64 * k

    def _mapped(self, batch: Batch) -> tuple[Floats, Floats]:
        """Map the queries, and return how far the proposed distances from each may be off."""
        check_values(batch.rows, batch.name, batch.piece.start)
        scaled = self._map.scaled(as_floats(batch.rows))
        return self._map.rotated(scaled), self._map.error * (_lengths(scaled) + self._reach)

    def _measured(self, batch: Batch, queries: Ints, rows: Ints) -> Floats:
        asked, stored, distances = as_floats(batch.rows), np.asarray(self.rows), np.empty(len(rows))
        for piece in pieces(len(rows), 32 * asked.shape[1]):
            differences = asked.take(queries[piece], axis=0)
            differences -= stored.take(rows[piece], axis=0)
            distances[piece] = self._form.measure(differences)
        return distances

    def _unsquared(self, distances: Floats) -> Floats:
        return np.sqrt(distances) if self._form.squared else distances

    def search(self, batch: Batch, out: Nearest) -> None:
        mapped, slack = self._mapped(batch)
        k, unsettled = out.indices.shape[1], np.arange(len(mapped))
        count, n_rows = k + 1, self.rows.shape[0]
        while len(unsettled):
            count, left = min(count, n_rows), []
            for piece in pieces(len(unsettled), 64 * count):
                asked = unsettled[piece]
                exclusion = batch.exclusion.of_queries(asked)
                part = batch._replace(rows=mapped[asked], own_rows=False, exclusion=exclusion)
                found = Nearest.empty(len(asked), count)
                self._proposer.search(part, found)
                measured = self._measured(batch, asked.repeat(count), found.indices.ravel())
                exact = np.where(np.isinf(found.distances), np.inf, measured.reshape(-1, count))
                order = np.lexsort((found.indices, exact))[:, :k]
                out.indices[asked] = np.take_along_axis(found.indices, order, axis=1)
                out.distances[asked] = np.take_along_axis(exact, order, axis=1)
                others = found.distances[:, -1] - slack[asked]  # No other row is nearer than this.
                left.append(asked[others <= self._unsquared(out.distances[asked, -1])])
            unsettled = np.concatenate(left)[: 0 if count == n_rows else None]
            count *= _GROWTH

    def search_within(self, batch: Batch, radius: Radius) -> Ragged:
        mapped, slack = self._mapped(batch)
        radii = np.broadcast_to(radius, len(mapped))
        part = batch._replace(rows=mapped, own_rows=False)
        found = self._proposer.search_within(part, self._unsquared(radii) + slack)
        queries = np.arange(len(mapped)).repeat(found.counts)
        distances = self._measured(batch, queries, found.indices)
        kept = distances <= radii[queries]
        return Ragged.ordered(queries[kept], found.indices[kept], distances[kept], len(mapped))
