"""The conformal scores of held-out rows, and their quantiles."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nnklearn._util.saved_forms import saved_as
from nnklearn._util.types import Array, Floats, Ints

FRESH = -1  # This stands for the number of a row that `calibrate` was given, which has none.


@saved_as("held", "numbers", "weights", "scores", "strata", "unit_size", "signs")
@dataclass(frozen=True)
class Held:
    """The conformal scores of the held-out rows.

    A *stratum* is a class, or a band of the predicted values. Each can have its own limit.
    """

    numbers: Ints  # The rows' numbers in the ledger.
    weights: Array
    scores: Array  # (rows, outputs): less is better.
    strata: Ints  # (rows, outputs)
    unit_size: float  # How many of the rows were held out together, on average.
    # For values, the sign of each error. Without it, the errors are taken to be symmetric.
    signs: Array | None

    @classmethod
    def of_classes(cls, numbers: Ints, weights: Floats, chances: Floats, classes: Ints) -> "Held":
        """Score rows by the probabilities that their own classes were given."""
        scores = -chances.astype(np.float32)
        return cls(numbers, weights.astype(np.float32), scores, classes, 1.0, None)

    @classmethod
    def of_values(cls, numbers: Ints, weights: Floats, errors: Floats, bands: Ints) -> "Held":
        """Score rows by their errors, each of which is in units of its expected size."""
        scores, signs = np.minimum(np.abs(errors), 1e38).astype(np.float32), np.sign(errors)
        return cls(numbers, weights.astype(np.float32), scores, bands, 1.0, signs.astype(np.int8))

    @property
    def is_fresh(self) -> bool:
        return bool(len(self.numbers) and self.numbers[0] == FRESH)

    @cached_property
    def _order(self) -> Ints:
        return np.argsort(self.scores, axis=0)

    def among(self, numbers: Ints) -> "Held":
        """Drop the training rows that do not have one of those numbers."""
        kept = np.isin(self.numbers, numbers) | (self.numbers == FRESH)
        signs = None if self.signs is None else self.signs[kept]
        names = "numbers", "weights", "scores", "strata"
        return replace(self, signs=signs, **{name: getattr(self, name)[kept] for name in names})

    def with_classes(self, places: list[Ints]) -> "Held":
        """Move each output's classes to those places. An unknown class is −1, and stays so."""
        strata = [np.append(own, -1)[old] for own, old in zip(places, self.strata.T, strict=True)]
        return replace(self, strata=np.column_stack(strata))

    def _rows(self, output: int, stratum: int | None) -> Ints:
        """Return the rows of a stratum, or all, by rising score."""
        rows = self._order[:, output]
        return rows if stratum is None else rows[self.strata[rows, output] == stratum]

    def _conformal(self, scores: Array, rows: Ints, coverage: float, one_sided: bool) -> float:
        """Return the conformal quantile of rising `scores`, which are those of `rows`.

        With `one_sided`, only half of the misses that `coverage` allows lie above the result.
        """
        if not len(rows):
            return np.inf
        weights = self.weights[rows].astype(np.float64)
        # The query counts as one more row, of the weight that a row drawn by weight has.
        # With groups it counts as one more group, as far as a few groups can bear that.
        total, query_weight = weights.sum(), weights @ weights / weights.sum()
        size = self.unit_size * len(rows) / len(self.weights)
        as_group = min(coverage * (total + query_weight * size), total * (1 + coverage) / 2)
        below = max(coverage * (total + query_weight), as_group)
        below = (below + total + query_weight) / 2 if one_sided else below
        place = weights.cumsum().searchsorted(below * (1 - 1e-9))
        return float(scores[place]) if place < len(rows) else np.inf

    def limit(self, coverage: float, output: int, stratum: int | None = None) -> float:
        """Return the conformal quantile, which is infinite if too few rows were held out."""
        rows = self._rows(output, stratum)
        return self._conformal(self.scores[rows, output], rows, coverage, one_sided=False)

    def limit_or_worst(self, coverage: float, output: int, stratum: int | None = None) -> float:
        """Return the limit, or the worst score if the rows are too few. Of no rows, that is −1."""
        worst = self.scores[self._rows(output, stratum), output].max(initial=-1)
        return min(self.limit(coverage, output, stratum), float(worst))

    def quantile(self, level: float, output: int, stratum: int | None = None) -> float:
        """Return a quantile of the signed errors, rounded away from their median.

        A stratum with too few rows takes that of all the rows, or its own last error if that lies
        farther out. So the result never falls as `level` rises.
        """
        rows, coverage = self._rows(output, stratum), abs(2 * level - 1)
        side, errors = 1 if level >= 0.5 else -1, self.scores[rows, output]
        if self.signs is None:
            found = self.limit(coverage, output, stratum) if coverage else 0.0
        else:
            order = np.argsort(errors := side * self.signs[rows, output] * errors)
            found = self._conformal(errors[order], rows[order], coverage, one_sided=True)
        if np.isinf(found) and stratum is not None:
            found = max(side * self.quantile(level, output), float(errors.max(initial=-np.inf)))
        return side * found
