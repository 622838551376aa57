"""Each query's limits, from the held-out rows of its own kind: within the dates, or later."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nnklearn._data.rows import Table
from nnklearn._learn.coverage.bounds import UNBOUNDED, bounds_of, clipped
from nnklearn._learn.coverage.held import FRESH, Held
from nnklearn._learn.coverage.later import Later
from nnklearn._learn.coverage.spread import Forecast, Spread
from nnklearn._learn.training import OutputLayout
from nnklearn._util.saved_forms import saved_as
from nnklearn._util.types import Array, Floats, Ints, Mask

# So many fresh rows of one kind, or half of all, replace the held-out rows of that kind.
_ENOUGH_FRESH = 50
_USUAL_COVERAGE = 0.9  # At this coverage, a later query's error is split into noise and drift.


def errors_of(outputs: OutputLayout, forecast: Forecast, targets: Floats, bounds: Floats) -> Floats:
    """Return the standardised errors of the predictions, once those are within their bounds."""
    return outputs.numeric(targets) - clipped(forecast.totals, outputs.numeric(bounds))


def chances_of(outputs: OutputLayout, forecast: Forecast, classes: Ints) -> Floats:
    """Return the probability of each row's class. It is 0 for an unknown class, which is −1."""
    chances = outputs.softmax(forecast.totals)
    return np.take_along_axis(chances, np.add(classes, outputs.starts), 1) * (classes >= 0)


def _by_band(limit: Callable[[int, int], float], bands: Ints) -> Floats:
    """Give each query the `limit` of each output, in its band."""
    limits = np.empty(bands.shape)
    for output, own in enumerate(bands.T):
        for band in np.unique(own).tolist():
            limits[own == band, output] = limit(output, band)
    return limits


@saved_as("limits", "held", "spread", "later", "fresh_bounds")
@dataclass(frozen=True)
class Limits:
    held: Held  # This is for the queries that are later by no clock.
    spread: Spread | None  # It is None for classes, and if no row could be held out.
    later: list[Later]
    fresh_bounds: Floats | None = None  # The bounds of the values that `calibrate` was given.

    def changed(self, change: Callable[[Held], Held]) -> "Limits":
        """Apply a change to the held-out rows of every kind."""
        later = [replace(later, held=change(later.held)) for later in self.later]
        return replace(self, held=change(self.held), later=later)

    def _widest(
        self,
        within: Floats,
        codes: Table,
        of_later: Callable[[Later, Floats], Floats],
        side: int = 1,
    ) -> Floats:
        """Replace the limits of later queries. If several clocks say so, the widest counts."""
        widest, is_later = np.full(within.shape, -np.inf), np.zeros((len(within), 1), bool)
        for later in self.later:
            horizons = later.clock.horizons(codes)
            if (past := horizons[:, None] > 0).any():
                own = side * of_later(later, horizons)
                # A few cuts may have been easy by chance, but the future is never the easier case.
                own = own if later.held.is_fresh else np.maximum(own, side * within)
                widest, is_later = np.where(past, np.maximum(widest, own), widest), is_later | past
        return np.where(is_later, side * widest, within)

    @staticmethod
    def _limit_of(later: Later) -> Callable[..., float]:
        return later.held.limit if later.held.is_fresh else later.held.limit_or_worst

    def least_chances(
        self, outputs: OutputLayout, coverage: float, per_class: bool
    ) -> Callable[[Table], Floats]:
        """Return a function from queries to the probability that puts each class in their sets."""

        def by_class(limit: Callable[..., float]) -> Floats:
            limits = [
                limit(coverage, output, stratum if per_class else None)
                for output, count in enumerate(outputs.n_classes)
                for stratum in range(count if per_class else 1)
            ]
            return np.repeat(limits, 1 if per_class else outputs.n_classes)

        within = by_class(self.held.limit)

        def least(codes: Table) -> Floats:
            every = np.broadcast_to(within, (codes.shape[0], len(within)))
            limits = self._widest(every, codes, lambda later, _: by_class(self._limit_of(later)))
            # The limits are in single precision, so they are loosened by more than its error.
            return -limits * (1 - 1e-6)

        return least

    def _half_within(self, forecast: Forecast, coverage: float) -> Floats:
        assert self.spread is not None

        def limit(output: int, band: int) -> float:
            own = self.held.limit(coverage, output, band)
            return own if own < np.inf else self.held.limit(coverage, output)

        return _by_band(limit, self.spread.bands(forecast)) * self.spread.sizes(forecast)

    def _half_later(self, sizes: Floats, coverage: float, later: Later, horizons: Floats) -> Floats:
        limits = [self._limit_of(later)(coverage, output) for output in range(sizes.shape[1])]
        return np.maximum(limits, 0) * later.sizes(sizes, horizons)

    def half_widths(self, forecast: Forecast, codes: Table, coverage: float) -> Floats:
        """Return half the width of each query's interval, in standardised units."""
        if self.spread is None:
            return np.full(forecast.totals.shape, np.inf)
        of_later = partial(self._half_later, self.spread.sizes(forecast), coverage)
        return self._widest(self._half_within(forecast, coverage), codes, of_later)

    def offsets(self, forecast: Forecast, codes: Table, level: float) -> Floats:
        """Return how far each query's quantile lies above its prediction, in standardised units."""
        side = 1 if level >= 0.5 else -1
        if self.spread is None:
            return np.full(forecast.totals.shape, 0 if level == 0.5 else side * np.inf)
        sizes, bands = self.spread.sizes(forecast), self.spread.bands(forecast)
        within = _by_band(partial(self.held.quantile, level), bands) * sizes

        def of_later(later: Later, horizons: Floats) -> Floats:
            if later.held.is_fresh:
                own = [later.held.quantile(level, output) for output in range(sizes.shape[1])]
                return own * later.sizes(sizes, horizons)
            # The way that the level went after a few cuts says little of its next move. So the
            # noise keeps its skew, and the drift widens both sides alike.
            noise = self._half_within(forecast, _USUAL_COVERAGE)
            whole = self._half_later(sizes, _USUAL_COVERAGE, later, horizons)
            drift = 1 - np.divide(noise, whole, out=np.ones_like(noise), where=whole > noise)
            half = self._half_later(sizes, abs(2 * level - 1), later, horizons)
            return within + np.sign(level - 0.5) * drift * half

        return self._widest(within, codes, of_later, side)

    def bounds(self, stored: Floats) -> Floats:
        """Return the bounds of the `stored` rows, less those that a fresh row has passed."""
        if self.fresh_bounds is None:
            return stored
        return np.where(np.isinf(self.fresh_bounds), UNBOUNDED, stored)

    def calibrated(
        self,
        outputs: OutputLayout,
        forecast: Forecast,
        codes: Table,
        targets: Array,
        bounds: Floats,
    ) -> "Limits":
        """Return the limits that fresh rows give. A kind of query with too few keeps its own."""
        count, spread = len(targets), self.spread
        enough = min(_ENOUGH_FRESH, count / 2)
        if outputs.classifies:
            found = chances_of(outputs, forecast, targets)
        else:
            found = errors_of(outputs, forecast, targets, bounds)
            spread = spread or Spread.fitted(forecast, found, np.ones(count))

        def held(rows: Mask, later: Later | None = None) -> Held:
            numbers, weights = np.full(rows.sum(), FRESH), np.ones(rows.sum())
            if spread is None:
                return Held.of_classes(numbers, weights, found[rows], targets[rows])
            sizes, bands = spread.sizes(forecast), spread.bands(forecast)
            sizes = later.sizes(sizes, later.clock.horizons(codes)) if later else sizes
            return Held.of_values(numbers, weights, (found / sizes)[rows], bands[rows])

        within, laters = np.ones(count, bool), list(self.later)
        for at, later in enumerate(laters):
            if (past := later.clock.horizons(codes) > 0).sum() >= enough:
                laters[at], within = replace(later, held=held(past, later)), within & ~past
        fresh_bounds = None if outputs.classifies else bounds_of(targets)
        limits = replace(self, later=laters, fresh_bounds=fresh_bounds)
        if within.sum() < enough:
            return limits
        spread = spread and spread.with_bands_for(forecast.taken(within))
        return replace(limits, held=held(within), spread=spread)
