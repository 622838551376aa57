"""A raw table as rows whose Euclidean distance weighs its columns alike."""

from dataclasses import dataclass, replace

import numpy as np

from nnklearn._data.columns import column_names
from nnklearn._data.frames.categories import UNLISTED
from nnklearn._data.frames.choosing import ColumnKinds
from nnklearn._data.frames.frame import Frame, is_records, read
from nnklearn._data.frames.schema import Schema
from nnklearn._data.rows import Table, TableLike, as_floats, is_sparse
from nnklearn._data.vectors import widened
from nnklearn._util.types import Array, Floats, Ints

# A date counts by its instant, and at half the weight by its time of day and its weekday.
_DATE_WEIGHTS = np.array([1, 0.5, 0.5, 0, 0])
# More categories than this get random directions in as many coordinates, and not one each.
_MOST_INDICATORS = 24
# Columns whose ranges differ by more than this are not in one unit, as pixels or features are.
# A wide table may differ by its square, as a network's sparse activations do.
_SAME_UNIT, _WIDE = 10, 256
_MOST_SAMPLED = 1 << 22  # Values from which the centres and spreads are taken.
_FARTHEST = 1e12


def is_raw(X: object, columns: ColumnKinds = None) -> bool:
    """Return whether X needs the reader: a frame, or an array with missing values or text."""
    if columns is not None or isinstance(X, Frame) or (column_names(X) and not hasattr(X, "dask")):
        return True
    if is_records(X) or np.ma.is_masked(X):
        return True
    if not isinstance(X, np.ndarray | list | tuple):
        return False
    array = np.asarray(widened(X))
    if array.ndim != 2 or not array.size:
        return False
    return array.dtype.kind not in "biufc" or bool(np.isnan(array.min()))


def share_a_unit(rows: Table) -> bool:
    """Return whether the columns' ranges are alike, but for a few extreme values."""
    some = as_floats(rows[:: 1 + rows.shape[0] * rows.shape[1] // _MOST_SAMPLED])
    inner, whole = (
        np.ptp(np.quantile(some, [q, 1 - q], 0, method="nearest"), 0) for q in (0.05, 0)
    )
    most = _SAME_UNIT ** (1 + (rows.shape[1] > _WIDE))
    usual = np.where(inner > 0, inner, whole)[whole > 0]
    return not len(usual) or inner.max() <= most * np.quantile(usual, 0.25, method="lower")


def spread_of(values: Floats) -> float:
    """Return the standard deviation about the median, with tails cut against huge values."""
    distances = np.abs(values - np.median(values)) if len(values) else values
    if not len(apart := distances[distances > 0]):
        return 1.0
    limit = 8 * np.quantile(apart, 0.75, method="lower")
    # A column that seldom varies is not blown up until each change is an outlier.
    count = min(len(values), 4 * len(apart))
    return float(limit * np.sqrt(np.square(np.minimum(apart / limit, 1)).sum() / count))


def _corners(size: int) -> Floats:
    """Return a point for each code of a category, with the unlisted last.

    Any two are about 2 apart.
    """
    if size < _MOST_INDICATORS:
        return np.eye(size + 1) * np.sqrt(2)
    signs = np.random.default_rng(size).choice([-1.0, 1.0], (size + 1, _MOST_INDICATORS))
    return np.asarray(signs * np.sqrt(2 / _MOST_INDICATORS))


@dataclass(frozen=True, eq=False)
class Scaling:
    """Turns codes into rows: the numbers, then indicators of missing values, then the categories.

    Numbers are in standard deviations from their median, at which a missing value also stands. A
    text column weighs as much in the distance as one numeric column, and a column of vectors as
    much as all the other columns together. A table of nothing but numbers, with none missing, keeps
    its own units unless it is fitted `always`.
    """

    schema: Schema
    numbers: Ints  # This and the next three hold places among the codes.
    flagged: Ints
    categories: Ints
    instants: Ints
    fills: Floats  # This and `factors` have an entry for each of the numbers.
    factors: Floats | None  # None leaves the numbers as they are.
    latest: Floats  # This and `earliest` give each instant's range at fit.
    earliest: Floats
    corners: list[Floats]  # Each category has a table with a point for each of its codes.

    @classmethod
    def fitted(cls, schema: Schema, codes: Table, *, always: bool = False) -> "Scaling":
        kinds, parts, n_rows = schema.kinds, schema.parts, codes.shape[0]
        weights = np.where(kinds == "date", _DATE_WEIGHTS[parts % len(_DATE_WEIGHTS)], 1.0)
        numbers = np.flatnonzero(~np.isin(kinds, ["category", "ignore"]) & (weights > 0))
        categories = np.flatnonzero(kinds == "category")
        if not len(numbers) + len(categories):
            raise ValueError(f"No column of the table can be used:\n{schema.describe()}")
        flagged = numbers[(parts[numbers] == 0) & (schema.n_missing[schema.sources[numbers]] > 0)]
        instants = np.flatnonzero((kinds == "date") & (parts == 0))
        dates = as_floats(codes[:, instants])
        step = 1 + n_rows * len(numbers) // _MOST_SAMPLED
        some = as_floats(codes[::step][:, numbers]).T
        known = [values[~np.isnan(values)] for values in some]
        known = [values if len(values) else np.zeros(1) for values in known]
        factors = None
        is_complete = not (len(flagged) or any(field.n_flags for field in schema.fields))
        if always or not (
            is_complete and set(kinds[kinds != "ignore"]) in ({"number"}, {"vector"})
        ):
            factors = weights[numbers] / [spread_of(values) for values in known]
            n_columns = len(np.unique(schema.sources[kinds != "ignore"]))
            for source in np.unique(schema.sources[np.isin(kinds, ["text", "vector"])]):
                block = np.flatnonzero(schema.sources[numbers] == source)
                share = max(1, n_columns - 1) if kinds[numbers[block[0]]] == "vector" else 1
                factors[block] = np.sqrt(share / (sum(known[at].var() for at in block) or 1))
        return cls(
            schema,
            numbers,
            flagged,
            categories,
            instants,
            np.array([np.median(values) for values in known]),
            factors,
            np.fmax.reduce(dates, axis=0),
            np.fmin.reduce(dates, axis=0),
            [_corners(size) for size in schema.sizes[categories]],
        )

    @property
    def sources(self) -> Ints:
        """The user's column behind each coordinate."""
        spread = np.repeat(self.categories, [corners.shape[1] for corners in self.corners])
        return self.schema.sources[np.concatenate([self.numbers, self.flagged, spread])]

    def rows(self, codes: Table) -> Array:
        values = codes.toarray() if is_sparse(codes) else np.asarray(codes)
        if (
            self.factors is None
            and len(self.numbers) == values.shape[1]
            and not np.isnan(values.min())
        ):
            return values
        numbers = values[:, self.numbers]
        numbers = np.where(np.isnan(numbers), self.fills.astype(numbers.dtype), numbers)
        if self.factors is None:
            return np.ascontiguousarray(numbers)
        # It is ordinary for a date to come after the last one, by up to the span of them all.
        numbers = numbers.astype(np.float64)
        at = np.searchsorted(self.numbers, self.instants)
        numbers[:, at] -= np.clip(numbers[:, at] - self.latest, 0, self.latest - self.earliest)
        with np.errstate(over="ignore"):
            numbers = np.clip((numbers - self.fills) * self.factors, -_FARTHEST, _FARTHEST)
        pairs = zip(self.corners, values[:, self.categories].T, strict=True)
        corners = [table[code.astype(np.int64)] for table, code in pairs]
        return np.hstack([numbers, np.isnan(values[:, self.flagged]), *corners], dtype=np.float32)

    def rows_with_rare_categories(self, codes: Table) -> Array:
        """Do as `rows` does for the fitted table, but keep apart the categories that occur once.

        Those share one code, which suits a model but would make their rows duplicates.
        """
        if not len(self.categories):
            return self.rows(codes)
        values, corners = np.array(as_floats(codes)), []
        for place in self.categories:
            rare, size = np.flatnonzero(values[:, place] == UNLISTED), self.schema.sizes[place]
            values[rare, place] = size + np.arange(len(rare))
            corners.append(_corners(size + len(rare)))
        return replace(self, corners=corners).rows(values)

    def rows_of(self, X: TableLike | Frame, name: str = "X") -> Array:
        return self.rows(self.schema.codes(read(X), warn=True, name=name))
