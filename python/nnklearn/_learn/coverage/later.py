"""The errors to expect after the last training date.

Shuffled folds have neighbours on both sides of every date, and a later query has none after it. So
a fit also goes back to a few *cuts* in its dates, learns from the rows before each, and predicts
those that follow. A query's *horizon* is how far it lies past the last date that was learned from,
as a share of the training dates' span.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from nnklearn._data.rows import Table, as_floats
from nnklearn._learn.coverage.held import Held
from nnklearn._learn.coverage.spread import size_coefficients
from nnklearn._util.saved_forms import saved_as
from nnklearn._util.types import Floats, Ints, Mask

# The shares of the rows that lie before each cut, and the share that is predicted after it. Three
# cuts close to the end missed more changes of level on nine tables, and seven did little better.
_CUTS, _AHEAD = (0.9, 0.7, 0.5), 0.1
# A few cuts are a small sample of the ways in which a level can move, so the next move is often
# larger than any of theirs. On those tables, this margin raised the low coverages at no cost in
# interval score.
_MARGIN = 1.5


class Cut(NamedTuple):
    before: Mask
    after: Mask  # The rows to predict.
    horizons: Floats


@saved_as("clock", "column", "end", "span", "strays")
class Clock(NamedTuple):
    """A column of dates, and where its training dates end."""

    column: int  # The place of its instants among the codes.
    end: float
    span: float
    # The few dates that lie far past the others, such as 9999-12-31 for "never". They count as
    # missing, or no query would ever be later.
    strays: Floats

    @classmethod
    def of(cls, codes: Table, column: int) -> "Clock | None":
        """Return None if the column has fewer than two dates."""
        dates = np.unique(as_floats(codes[:, [column]]))
        if len(dates := dates[~np.isnan(dates)]) < 2:
            return None
        last = max(len(dates) - 2 - len(dates) // 50, 0)  # The dates up to here are no strays.
        gaps = np.diff(dates)
        wide = gaps[last:] > max((dates[last] - dates[len(dates) // 50]) / 4, 10 * np.median(gaps))
        count = last + 1 + int(wide.argmax()) if wide.any() else len(dates)
        end = float(dates[count - 1])
        return cls(column, end, end - float(dates[0]), dates[count:])

    def dates(self, codes: Table) -> Floats:
        dates = as_floats(codes[:, [self.column]])[:, 0]
        return np.where(np.isin(dates, self.strays), np.nan, dates)

    def horizons(self, codes: Table) -> Floats:
        """Return each row's horizon, which is 0 unless its date is later."""
        return np.fmax(self.dates(codes) - self.end, 0) / self.span

    def cuts(self, codes: Table, rows: Ints) -> list[Cut]:
        """Cut the table at shares of those `rows`, latest first. Undated rows come before all."""
        dates = self.dates(codes)
        known, cuts, stop = np.sort(dates[rows][~np.isnan(dates[rows])]), [], np.inf
        for share in _CUTS:
            ends = [min(int(len(known) * at), len(known) - 1) for at in (share, share + _AHEAD)]
            # Where many rows share the first date, the cut comes after them.
            start = max(known[ends[0]], known[known > known[0]][0])
            if start < stop:
                after = (dates >= start) & (dates <= max(start, known[ends[1]])) & (dates < stop)
                horizons = (dates - known[known < start][-1]) / self.span
                cuts.append(Cut(~(dates >= start), after, horizons))
                stop = start
        return cuts

    def runs_with(self, other: "Clock", codes: Table) -> bool:
        """Tell whether two columns order the rows alike, as the start and end of a stay do."""
        both = np.array([self.dates(codes), other.dates(codes)])
        shared = both[:, ~np.isnan(both).any(axis=0)]
        if 2 * shared.shape[1] <= both.shape[1] or not np.ptp(shared, axis=1).all():
            return False
        return bool(np.corrcoef(rankdata(shared, axis=1))[0, 1] > 0.95)


def clocks_of(codes: Table, columns: Ints) -> list[Clock]:
    """Return the clocks of those columns. The latest come first, and so birth dates come last."""
    clocks = [clock for column in columns.tolist() if (clock := Clock.of(codes, column))]
    return sorted(clocks, key=lambda clock: -np.nanmedian(clock.dates(codes)))


def _signs(sizes: Floats, horizons: Floats) -> Floats:
    """A level that wanders moves as the root of the horizon, and a trend as the horizon itself."""
    ahead = horizons[:, None]
    return np.stack(np.broadcast_arrays(sizes, np.sqrt(ahead), ahead), axis=2)


@saved_as("later", "clock", "held", "coefficients")
@dataclass(frozen=True)
class Later:
    """The scores for queries that lie past the end of one clock."""

    clock: Clock
    held: Held
    coefficients: Floats  # (outputs, 3), by which `sizes` sums its signs. It is empty for classes.

    @classmethod
    def of_values(
        cls,
        clock: Clock,
        numbers: Ints,
        weights: Floats,
        errors: Floats,
        sizes: Floats,
        horizons: Floats,
    ) -> "Later":
        """Fit how the errors outgrow the `sizes` that would be expected within the dates."""
        coefficients = size_coefficients(signs := _signs(sizes, horizons), errors, weights)
        scaled, bands = errors / (signs * coefficients).sum(axis=2), np.zeros(errors.shape, int)
        held = Held.of_values(numbers, weights, scaled, bands)
        return cls(clock, held, coefficients * [1, _MARGIN, _MARGIN])

    def sizes(self, sizes: Floats, horizons: Floats) -> Floats:
        return (_signs(sizes, horizons) * self.coefficients).sum(axis=2)
