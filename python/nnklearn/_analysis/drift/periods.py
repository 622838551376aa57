"""The test of whether X differs from the reference more than the reference's own periods do.

X counts as one more period. Every period is measured in the same way, blind to which one is X: how
far each column lies from a usual period's, in multiples of how far the other periods lie. X is then
ranked among the periods by its worst column, which gives a conformal p-value. So the level is exact
if the periods are exchangeable, however the rows within one depend on each other.

A column's distance is a ratio to the other periods', and not a deviation from their mean. A date, a
counter or the name of the month puts every period far from the others, and so has a ratio near 1.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from nnklearn._analysis.drift.pooled_test import Outcome
from nnklearn._analysis.drift.pooling import MOST_CATEGORIES, PooledRows
from nnklearn._data.frames.categories import UNLISTED
from nnklearn._data.rows import as_floats, is_sparse, stack
from nnklearn._data.targets import label_per_row
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Floats, Ints

FEWEST_PERIODS = 19  # X is then one of 20, and can reach a p-value of 0.05.
# Shares are compared as angles, arcsin √share, whose variance by chance is always 1 / (4 rows).
# Periods are taken to differ by at least this angle, which is 2% of the rows at a share of a half.
# Otherwise the least wobble of a steady column would outrank a real fault in another.
_LEAST_DISTANCE = 0.02
_MOST_ROWS = 5000  # A period's rows are thinned to this many, whose chance is well under that.
# A column of numbers is cut at these quantiles of all the rows.
_QUANTILES = np.r_[0.01, 0.025, np.linspace(0.05, 0.95, 19), 0.975, 0.99]
# A value is far out if it lies beyond the periods' usual range, by these multiples of that range.
_FAR = np.array([0.5, 5])
_LASTING = 0.2  # A category lasts if this share of the periods have it.
# Of a date's codes, the later ones are its place in the calendar, which follows from its period.
_DATE_PARTS = 2


class _Distances(NamedTuple):
    """How far each period lies from the usual one. The periods are on the last axis."""

    distances: Floats
    sizes: Ints  # The rows that each distance was measured on.
    n_shares: int  # A distance is the largest change among this many shares.

    @classmethod
    def of(cls, counts: Ints | Floats, sizes: Ints) -> "_Distances":
        """Compare shares, given their counts with the periods on the last axis but one."""
        angles = np.arcsin(np.sqrt(counts / np.maximum(sizes, 1)[:, None]))
        usual = np.median(angles[..., sizes > 0, :], axis=-2, keepdims=True)
        return cls(np.abs(angles - usual).max(axis=-1) * (sizes > 0), sizes, counts.shape[-1])

    @classmethod
    def of_commonest(cls, counts: Ints, sizes: Ints) -> Iterator["_Distances"]:
        """Compare the share of a period's other rows that repeat one with its commonest value."""
        if sizes.max() > 1:
            yield cls.of(np.maximum(counts - 1, 0)[:, None], np.maximum(sizes - 1, 0))

    def ratios(self) -> Floats:
        """Divide each distance by the root mean square of the other periods' distances.

        A period with few rows says less about what is usual, and may itself lie farther by chance.
        """
        weights = np.minimum(self.sizes, np.median(self.sizes[self.sizes > 0]))
        others = np.maximum(weights.sum() - weights, 1)

        def mean_of_others(values: Floats) -> Floats:
            weighted = weights * values
            return (weighted.sum(axis=-1, keepdims=True) - weighted) / others

        chance = (1 + np.log(self.n_shares)) / (4 * np.maximum(self.sizes, 1))
        usual_chance = mean_of_others(chance)
        squares = np.maximum(mean_of_others(self.distances**2), usual_chance)
        squares += np.maximum(chance - usual_chance, 0) + _LEAST_DISTANCE**2
        return self.distances / np.sqrt(squares)


def period_codes(periods: ArrayLike, n_rows: int, fewest_rows: int) -> Ints:
    """Check the user's periods, and number them from 0."""
    labels = label_per_row(periods, "periods", n_rows, "the reference's")
    codes = np.asarray(pd.factorize(labels)[0])
    sizes = np.bincount(codes)
    if len(sizes) < FEWEST_PERIODS:
        raise ValueError(
            f"The reference has {len(sizes)} period{'s' * (len(sizes) > 1)}, so no p-value could "
            f"be under 1/{len(sizes) + 1}. A test at the 5% level needs {FEWEST_PERIODS}, and one "
            "at 1% needs 99. Pass a longer reference, or shorter periods."
        )
    if np.median(sizes) < fewest_rows:
        raise ValueError(
            f"Most of the {len(sizes):,} periods have fewer than {fewest_rows} rows. Label each "
            "row with a span as long as X's, such as its week, and not with its own time."
        )
    return codes


def _fences(lines: list[Floats]) -> Floats:
    """Return the low fences and then the high ones, given each period's sorted values.

    The usual range holds nine tenths of the values in all but the outermost periods. A value is far
    out if it is at or below a low fence, or above a high one.
    """
    ends = np.array([line[[len(line) // 20, -1 - len(line) // 20]] for line in lines if len(line)])
    ends.sort(axis=0)
    low, high = ends[len(ends) // 10, 0], ends[-1 - len(ends) // 10, 1]
    margins = _FAR * (high - low)
    return np.concatenate([np.nextafter(low - margins, -np.inf), high + margins])


def _cuts(known: Floats) -> Floats:
    return np.unique(np.sort(known)[(_QUANTILES * len(known)).astype(np.int64)])


def _commonest(line: Floats) -> tuple[float, int]:
    """Return the commonest of some sorted values, and how often it occurs."""
    if not len(line):
        return np.nan, 0
    starts = np.flatnonzero(np.concatenate([[True], line[1:] != line[:-1], [True]]))
    lengths = starts[1:] - starts[:-1]
    return line[starts[lengths.argmax()]], lengths.max()


class PeriodTest:
    """X is period 0, and the reference's periods follow."""

    def __init__(self, both: PooledRows, periods: Ints, random: np.random.Generator) -> None:
        self._both = both
        of_row = np.concatenate([np.zeros(both.n_from_X, np.int64), periods + 1])
        order = random.permutation(both.n_rows)
        order = order[np.argsort(of_row[order], kind="stable")]
        sizes = np.bincount(of_row)
        places = np.arange(both.n_rows) - np.repeat(sizes.cumsum() - sizes, sizes)
        self._rows, self._sizes = order[places < _MOST_ROWS], np.minimum(sizes, _MOST_ROWS)
        self._periods = of_row[self._rows]

    def _counts(self, places: Ints, n_places: int) -> Ints:
        """Count each period's rows at each place."""
        cells = np.bincount(self._periods * n_places + places, None, len(self._sizes) * n_places)
        return cells.reshape(-1, n_places)

    def _sorted(self, values: Floats) -> list[Floats]:
        """Return each period's values in order, without the missing ones."""
        lines = (np.sort(line) for line in np.split(values, self._sizes.cumsum()[:-1]))
        return [line[: line.searchsorted(np.nan)] for line in lines]

    def _of_category(self, codes: Floats, size: int) -> Iterator[_Distances]:
        """Compare the shares of missing values, and of each, the commonest and new categories."""
        counts = self._counts(codes.astype(np.int64) % (size + 1), size + 1)
        missing, listed = counts[:, size - 1], counts[:, : size - 1]
        yield _Distances.of(missing[:, None], self._sizes)
        if (known := self._sizes - missing).any():
            order = np.argsort(-listed.sum(axis=0), kind="stable")
            common, rare = listed[:, order[:MOST_CATEGORIES]], listed[:, order[MOST_CATEGORIES:]]
            yield _Distances.of(np.c_[common, rare.sum(axis=1) + counts[:, UNLISTED]], known)
            yield from _Distances.of_commonest(listed.max(axis=1, initial=0), known)
            # A category that no other period has stands out, however far the others wander. It is
            # no news in a column whose categories come and go, as the months' names do.
            n_periods = np.count_nonzero(listed, axis=0)
            if 2 * listed[:, n_periods >= _LASTING * len(listed)].sum() > known.sum():
                yield _Distances.of(listed[:, n_periods == 1].sum(axis=1)[:, None], known)

    def _of_numbers(self, values: Floats, is_instant: bool) -> Iterator[_Distances]:
        """Compare the shares of missing values, below each cut, far out, and stuck at one value."""
        lines = self._sorted(values)
        known = np.array([len(line) for line in lines])
        yield _Distances.of((self._sizes - known)[:, None], self._sizes)
        if not known.any():
            return
        fences = _fences(lines)
        limits = np.concatenate([fences, _cuts(np.concatenate(lines))])
        below = np.array([line.searchsorted(limits, "right") for line in lines])
        yield _Distances.of(below.T[: len(fences), :, None], known)
        yield _Distances.of(below[:, len(fences) :], known)
        if not is_instant:  # A period that was cut short has few dates, and that is no fault.
            counts = np.array([_commonest(line)[1] for line in lines])
            yield from _Distances.of_commonest(counts, known)

    def _dense_ratios(self, ratios: Floats) -> None:
        schema, places = self._both.schema, self._both.places
        kinds, parts, sizes = schema.kinds[places], schema.parts[places], schema.sizes[places]
        is_used = (kinds != "ignore") & ((kinds != "date") | (parts < _DATE_PARTS))
        (new, old), count = self._both.sets, self._sizes[0]
        rows = self._rows[:count], self._rows[count:] - self._both.n_from_X
        for piece in pieces(len(places), 16 * len(self._rows)):
            columns = np.vstack([as_floats(new[rows[0], piece]), as_floats(old[rows[1], piece])])
            for code, values in enumerate(np.ascontiguousarray(columns.T), piece.start):
                if not is_used[code]:
                    continue
                if sizes[code]:
                    found = self._of_category(values, sizes[code])
                else:
                    found = self._of_numbers(values, kinds[code] == "date" and not parts[code])
                ratios[code] = np.vstack([distances.ratios() for distances in found]).max(axis=0)

    def _sparse_ratios(self, ratios: Floats) -> None:
        """Compare the shares of rows that are negative, positive, and beyond the mean size."""
        columns = sparse.csr_array(stack(self._both.sets)[self._rows], dtype=np.float64).T.tocsr()
        columns.eliminate_zeros()
        for piece in pieces(len(ratios), 128 * len(self._sizes)):
            some = columns[piece]
            stored = np.diff(some.indptr)
            means = np.repeat(abs(some).sum(axis=1) / np.maximum(stored, 1), stored)
            cells = np.repeat(np.arange(len(stored)), stored) * len(self._sizes)
            cells += self._periods[some.indices]
            # The margin keeps the rounding of a mean from splitting a column of equal values.
            is_large = np.abs(some.data) > means * (1 + 1e-9)
            counts = [
                np.bincount(cells[chosen], None, ratios[piece].size).reshape(len(stored), -1)
                for chosen in (some.data < 0, some.data > 0, is_large)
            ]
            ratios[piece] = _Distances.of(np.stack(counts, axis=-1), self._sizes).ratios()

    def _excess(self, code: int) -> Floats:
        """Score each row by how much commoner its value of this code is in X."""
        values, count = self._both.codes(code), self._both.n_from_X
        lines, is_odd = self._sorted(values[self._rows]), np.isnan(values)
        if self._both.schema.sizes[self._both.places[code]] or not any(map(len, lines)):
            bins = pd.factorize(values, use_na_sentinel=False)[0]
        else:  # A value that is a cut has a bin of its own, and so has a missing one.
            fences = _fences(lines)
            cuts = np.r_[_cuts(np.concatenate(lines)), fences, _commonest(lines[0])[0], np.nan]
            cuts = np.unique(cuts)
            bins = cuts.searchsorted(values) + cuts.searchsorted(values, "right")
            is_odd |= (values <= fences[0]) | (values > fences[len(_FAR)])
        totals = np.bincount(bins)
        in_X = np.bincount(bins[:count], None, len(totals))
        # A bin with few rows is drawn towards X's share of all the rows.
        shares = ((in_X + 2 * count / len(values)) / (totals + 2))[bins]
        # In a column with a trend all of X's values are new, so the missing and far ones go first.
        return np.asarray(shares + (is_odd & (shares > 0.5)))

    def run(self) -> Outcome:
        both = self._both
        ratios = np.zeros((len(both.places), len(self._sizes)))
        (self._sparse_ratios if is_sparse(both.sets[0]) else self._dense_ratios)(ratios)
        scores = np.zeros(len(both.schema.names))
        np.maximum.at(scores, both.schema.sources[both.places], ratios[:, 0])
        # A ratio under 1 is no evidence, even if all the other periods' ratios are smaller still.
        worst = np.sort(ratios.max(axis=0, initial=1))
        # Periods that tie with X count against it, also if rounding has set them a little apart.
        pvalues = (len(worst) - worst.searchsorted(scores * (1 - 1e-9))) / len(worst)
        excess = self._excess(int(ratios[:, 0].argmax()))
        return Outcome(float(scores.max()), float(pvalues.min()), scores**2, pvalues, excess)
