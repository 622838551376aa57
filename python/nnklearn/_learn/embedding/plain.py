"""The space of an embedding: its rows as they are, at unit length or with standardised columns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_range_finder, row_norms

from nnklearn._data.rows import Table, as_floats, is_sparse, sparse_rows
from nnklearn._util.saved_forms import saved_as
from nnklearn._util.types import Array, Floats, Ints

# Wider rows are projected. On ResNet-50's 2,048 columns, class means scored 79.4% and 64.4%
# (CIFAR-10, Omniglot) with 512 components, 79.8% and 65.7% with 1,024, and less with all.
MOST_COMPONENTS = 1024
MOST_DENSE = 4096  # Wider rows are never centred, so that sparse ones stay sparse.
# Only so many of the commonest columns are kept, since the projection is a dense matrix with a row
# for each.
_MOST_COLUMNS = 20_000
_MOST_LEVELS = 32
# Rows that are fewer than their columns are projected on their own span, unless they are this
# narrow.
_NARROW = 256
_ROUNDING = 1e-4  # This share of a squared length is more than the float32 projection can lose.
_TAIL = 4.0  # Past about this many deviations, a standardised value grows as its logarithm.


@saved_as("plain", "columns", "levels", "fills", "scales", "projection", "centre")
@dataclass(frozen=True)
class Plain:
    """A space that needs no targets.

    Before any projection, feature i reads column `columns[i]` of the codes.
    """

    columns: Ints
    levels: Floats  # The category that each feature indicates, or NaN for a number.
    fills: Floats
    scales: Floats | None  # If this is None, each row is scaled to unit length instead.
    projection: Array | None
    centre: Floats

    @classmethod
    def fitted(cls, codes: Table, sizes: Ints, unit: bool, seed: int) -> "Plain":
        """Fit the space to the codes. A column whose size is negative is left out."""
        if len(sizes) > MOST_DENSE and unit:
            counts = np.asarray((codes != 0).sum(axis=0)).ravel()  # type: ignore[attr-defined]
            commonest = np.argsort(-counts, kind="stable")[:_MOST_COLUMNS]
            columns = np.sort(commonest[: max(1, np.count_nonzero(counts))])
            none = np.zeros(len(columns))
            space = cls(columns, none + np.nan, none, None, None, none)
        else:
            values = as_floats(codes)
            listed = [
                _commonest(column) if size > 0 else [np.nan] * int(size == 0)
                for column, size in zip(values.T, sizes, strict=True)
            ]
            columns = np.repeat(np.arange(len(sizes)), [len(features) for features in listed])
            levels = np.concatenate(listed)
            present = np.maximum((~np.isnan(values)).sum(axis=0), 1)
            means = np.nansum(values, axis=0) / present
            spread = np.sqrt(np.nansum(np.square(values - means), axis=0) / present)
            # Rounding leaves a constant column a spread of about 1e-16 of its value.
            varies = spread > 1e-13 * np.abs(means)
            scales = np.where(sizes > 0, 1, varies / np.where(varies, spread, 1))[columns]
            fills = np.where(sizes > 0, 0, means)[columns]
            space = cls(columns, levels, fills, None if unit else scales, None, 0 * fills)
        rows, projection = space._scaled(codes), None
        if len(columns) > min(MOST_COMPONENTS, max(rows.shape[0], _NARROW)):
            size = min(MOST_COMPONENTS, rows.shape[0])
            single = rows.astype(np.float32)
            projection = randomized_range_finder(single.T, size=size, n_iter=1, random_state=seed)
        centre = rows.mean(axis=0) if projection is None else rows.mean(axis=0) @ projection
        if projection is not None and projection.shape[1] == rows.shape[0]:
            centre = np.append(centre, 0)
        return cls(columns, space.levels, space.fills, space.scales, projection, centre)

    @property
    def width(self) -> int:
        return len(self.centre)

    @cached_property
    def _projection(self) -> Floats:
        return np.ascontiguousarray(self.projection, np.float64)

    def _scaled(self, codes: Table) -> Array:
        if self.scales is None and codes.shape[1] > MOST_DENSE:
            rows = sparse_rows(codes, copy=True) if is_sparse(codes) else as_floats(codes).copy()
            np.nan_to_num(rows.data if is_sparse(rows) else rows, copy=False)
            rows = rows * (1 / np.maximum(row_norms(rows), 1e-300))[:, None]
            rows = (sparse.csr_array(rows) if is_sparse(codes) else rows)[:, self.columns]
            return rows if len(self.columns) > MOST_COMPONENTS else as_floats(rows)
        values = as_floats(codes[:, self.columns])
        if (indicators := ~np.isnan(self.levels)).any():
            values[:, indicators] = values[:, indicators] == self.levels[indicators]
        np.copyto(values, self.fills, where=np.isnan(values))
        if self.scales is None:
            return values / np.maximum(row_norms(values), 1e-300)[:, None]
        return _TAIL * np.arcsinh((values - self.fills) * (self.scales / _TAIL))

    @property
    def has_ranges(self) -> bool:
        """Whether a value outside its column's range is a sign of an unusual row.

        It is not where rows are scaled to unit length, since any length is then ordinary.
        """
        return self.scales is not None

    def features(self, inputs: Table) -> Floats:
        """Return the features of a model's inputs, which are the codes."""
        return self.features_of_codes(inputs)

    def features_of_codes(self, codes: Table) -> Floats:
        rows = self._scaled(codes)
        if self.projection is None:
            return rows - self.centre
        inside = rows @ self._projection
        if inside.shape[1] < self.width:
            # The components span every row of `fit`. A query also gets its distance from that span,
            # or else it would seem nearer to them than the held-out rows were to each other.
            whole = 1 if self.scales is None else row_norms(rows, squared=True)
            outside = whole * (1 - _ROUNDING) - row_norms(inside, squared=True)
            inside = np.column_stack([inside, np.sqrt(np.maximum(outside, 0))])
        return inside - self.centre

    def by_column(self, codes: Table, coefficients: Floats) -> Floats:
        """Return (rows, columns, scores): each of `columns`' part in features @ coefficients."""
        usual = self.centre
        if self.projection is not None:
            projection, count = self._projection, self.projection.shape[1]
            coefficients = projection @ coefficients[:count]
            usual = projection @ np.linalg.solve(projection.T @ projection, usual[:count])
        return (as_floats(self._scaled(codes)) - usual)[..., None] * coefficients

    def importances(self, coefficients: Floats, variances: Floats) -> Floats:
        """Return, for each of `columns`, its variance times its squared coefficients."""
        if self.projection is not None:
            count = self.projection.shape[1]
            coefficients = self.projection @ coefficients[:count].astype(np.float32)
            variances = np.square(self.projection) @ variances[:count].astype(np.float32)
        return variances * np.square(coefficients, dtype=np.float64).sum(axis=1)


def _commonest(codes: Floats) -> Floats:
    levels, counts = np.unique(codes, return_counts=True)
    return np.sort(levels[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]])
