"""The chance that each numeric target is wrong, from the targets of the other rows.

A right target is its neighbours' mean plus noise, as wide as the neighbours' own errors. A wrong
one is any value that the column holds, or a right one whose decimal point has slipped. Rounds of
expectation maximisation keep the likely wrong ones out of their neighbours' means.

Heavy tails also put right targets far from that mean. So the verdict lets the noise be as skewed
and as heavy in its tails as fits best, and believes in wrong targets only if they fit clearly
better still.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.optimize import minimize
from scipy.special import betaln, expit, logit, stdtr

from nnklearn._util.types import Floats, Mask

_DEGREES = 4  # The customary choice for robust regression (Lange, Little and Taylor, 1989).
_ROUNDS = 8
_BLIND_SHARE, _MOST_SHARE = 0.01, 0.4
_FEWEST_DEGREES, _MOST_DEGREES = 2, 30
_LEAST_WRONG = 0.1  # So many wrong targets are expected in any case, so a wild one is still listed.
# More wrong targets must gain this much log likelihood, and so much more for each of them.
_LEAST_GAIN, _GAIN_FOR_EACH = 3.0, 0.1
_SLIP_SHARE = 0.15  # This share of the wrong targets is ten times too large, and as many too small.
_HIDDEN_SHARE = 0.03  # The verdict is undecided if the likelihood cannot rule out so many.
_MOST_FITTED = 10_000


class Fit(NamedTuple):
    expected: Floats
    tail: Floats  # The chance that a right target lies so far from what is expected.
    deviates: Floats
    if_wrong: Floats  # The log density of each deviate, if its target is wrong.
    is_judged: Mask
    most_share: float  # No more of the targets than this can be told to be wrong.


class Verdict(NamedTuple):
    wrong: Floats
    doubt: Floats  # This ranks the rows, from 0 to 1, whether or not any can be called wrong.
    is_undecided: bool  # The noise could hide many wrong targets.


def _log_density(values: Floats, resolution: float) -> Floats:
    """Estimate the log density at each value, from the span of the √n values on each side."""
    ordered, window = np.sort(values), int(np.sqrt(len(values)))
    low = np.maximum(np.searchsorted(ordered, values, "left") - window, 0)
    high = np.minimum(np.searchsorted(ordered, values, "right") + window, len(values)) - 1
    return np.log((high - low) / len(values) / (ordered[high] - ordered[low] + resolution))


class _Scale(NamedTuple):
    """A scale that is linear within `width` of its origin, and logarithmic beyond."""

    origin: float = 0.0
    width: float = np.inf

    @classmethod
    def unskewing(cls, values: Floats) -> "_Scale":
        """Choose the scale on which the outer deciles lie about evenly around the median."""
        low, middle, high = np.quantile(np.unique(values), [0.1, 0.5, 0.9], method="nearest")
        below, above = middle - low, high - middle
        if not 0 < 1.5 * min(below, above) < max(below, above):
            return cls()
        origin = middle - below * (above / (above - below))
        return cls(origin, min(abs(low - origin), abs(high - origin)))

    def forward(self, values: Floats) -> Floats:
        return values if self.width == np.inf else np.arcsinh((values - self.origin) / self.width)

    def back(self, scaled: Floats) -> Floats:
        return scaled if self.width == np.inf else self.origin + self.width * np.sinh(scaled)

    def log_slope(self, values: Floats) -> Floats:
        """Return the logarithm of the scale's slope, up to a constant."""
        return -np.log(np.hypot(1, (values - self.origin) / self.width))


def _is_heaped(values: Floats) -> Mask:
    """Find a value that far more rows hold than any other, such as the 0 of those who never buy."""
    distinct, counts = np.unique(values, return_counts=True)
    is_heap = counts.max() > max(3 * np.sort(counts)[-2], 0.02 * len(values))
    return np.asarray((values == distinct[counts.argmax()]) & is_heap)


def _log_student(deviates: Floats, degrees: float | Floats) -> Floats:
    height = -betaln(0.5, degrees / 2) - np.log(degrees) / 2
    return np.asarray(height - (degrees + 1) / 2 * np.log1p(deviates**2 / degrees))


def fit_values(average: Callable[[Floats], Floats], given: Floats) -> Fit:
    """Compare each value with those of its neighbours.

    `average` gives, for each row, the weighted mean of the other rows' values in a column.
    """
    scale = _Scale.unskewing(given)
    distinct = np.unique(values := scale.forward(given))
    if len(distinct) == 1:
        zeros = np.zeros(len(values))
        return Fit(given, zeros + 1, zeros, zeros, zeros > 0, 0)
    resolution = float(np.median(np.diff(distinct)))
    if_wrong = _log_density(values, resolution)
    # The first means are of clipped values, so that a huge one does not condemn its neighbours.
    low, high = np.quantile(distinct, [0.25, 0.75], method="lower")
    tame = np.clip(values, low - 3 * (high - low), high + 3 * (high - low))
    expected = average(tame[:, None])[:, 0]
    # The less the neighbours say, the more a right target looks like any other value, and a free
    # share of wrong ones would take in all noise that is skewed.
    ranks = stats.rankdata([values, expected], axis=1) - (len(values) + 1) / 2
    correlation = max(ranks[0] @ ranks[1] / (ranks[0] @ ranks[0]), 0)
    most_share = _BLIND_SHARE + _MOST_SHARE * correlation**4
    trust, share, stretch = np.ones(len(values)), min(0.05, most_share), 1.0
    for _ in range(_ROUNDS):
        errors = np.abs(tame - expected)
        weight, total, error = average(trust[:, None] * np.c_[np.ones(len(tame)), tame, errors]).T
        # One more neighbour, of a tenth of the weight, keeps both defined where none is trusted.
        spread = (error + np.average(errors, weights=trust) / 10) / (weight + 0.1) + resolution / 2
        expected = (total + expected * 1e-6) / (weight + 1e-6)
        spread *= stretch
        deviates = np.clip((values - expected) / spread, -1e50, 1e50)
        trust = expit(_log_student(deviates, _DEGREES) - np.log(spread) - if_wrong - logit(share))
        share = min((np.sum(1 - trust) + 0.5) / (len(trust) + 1), most_share)
        squares = (_DEGREES + 1) * deviates**2 / (_DEGREES + deviates**2)
        stretch = max(stretch * np.sqrt(np.average(squares, weights=trust)), 0.1)
        tame = np.where(trust > 0.5, values, tame)
    tail = 2 * stdtr(_DEGREES, -np.abs(deviates))
    if_wrong += np.log(spread)
    if given.min() >= 0:  # Among values of both signs, a tenth of any value is an ordinary one.
        slips = []
        for factor in 0.1, 10:
            meant = np.clip((scale.forward(factor * given) - expected) / spread, -1e50, 1e50)
            squeeze = np.log(factor) + scale.log_slope(factor * given) - scale.log_slope(given)
            slips.append(_log_student(meant, _DEGREES) + squeeze + np.log(_SLIP_SHARE))
        if_wrong = np.logaddexp(if_wrong + np.log1p(-2 * _SLIP_SHARE), np.logaddexp(*slips))
    # A heap is an outcome of its own, which no noise about a mean describes.
    return Fit(scale.back(expected), tail, deviates, if_wrong, ~_is_heaped(given), most_share)


def _log_noise(deviates: Floats, shape: Floats) -> Floats:
    """Return the log density of Student's noise, with a width and a tail for each of its sides.

    `shape` holds its mode, and then the logarithms of the two widths and of the two degrees.
    """
    widths, degrees = np.exp(shape[1:3]), np.exp(shape[3:])
    # Each side has the mass that makes the two meet at the mode.
    masses = widths / np.exp(_log_student(np.zeros(2), degrees))
    side = (deviates > shape[0]).astype(int)
    squares = np.square((deviates - shape[0]) / widths[side]) / degrees[side]
    return np.asarray(np.log(2 / masses.sum()) - (degrees[side] + 1) / 2 * np.log1p(squares))


def _fitted_noise(fit: Fit, least_share: float, most_share: float) -> tuple[float, Floats]:
    """Fit the log-odds of a wrong target, and then the noise's shape. Return their score too."""
    rows = np.flatnonzero(fit.is_judged)
    rows = rows[np.argsort(fit.deviates[rows])][:: 1 + len(rows) // _MOST_FITTED]
    deviates, if_wrong = fit.deviates[rows], fit.if_wrong[rows]

    def loss(parameters: Floats) -> float:
        odds, if_right = parameters[0], _log_noise(deviates, parameters[1:])
        likelihood = np.logaddexp(if_right, if_wrong + odds).mean() - np.logaddexp(0, odds)
        return float(_GAIN_FOR_EACH * expit(odds) - likelihood)

    odds, degrees = logit([least_share, most_share]), np.log([_FEWEST_DEGREES, _MOST_DEGREES])
    start = np.r_[np.clip(logit(_HIDDEN_SHARE), *odds), 0, 0, 0, np.log([_DEGREES] * 2)]
    found = minimize(loss, start, bounds=[odds, (-3, 3), (-2, 2), (-2, 2), degrees, degrees])
    return -len(rows) * found.fun, found.x


def judge_values(fit: Fit) -> Verdict:
    if not fit.is_judged.any():
        return Verdict(np.zeros(len(fit.tail)), np.zeros(len(fit.tail)), False)
    least = _LEAST_WRONG / len(fit.tail)
    with_none, parameters = _fitted_noise(fit, least, least)
    with_some, others = _fitted_noise(fit, least, max(least, fit.most_share))
    is_undecided = False
    if with_some >= with_none + _LEAST_GAIN:
        parameters = others
    else:
        score = _fitted_noise(fit, _HIDDEN_SHARE, _HIDDEN_SHARE)[0]
        score += _GAIN_FOR_EACH * _HIDDEN_SHARE * min(len(fit.tail), _MOST_FITTED)
        is_undecided = score > with_none - _LEAST_GAIN
    odds = parameters[0] + fit.if_wrong - _log_noise(fit.deviates, parameters[1:])
    wrong = expit(odds) * fit.is_judged
    return Verdict(wrong, 1 - fit.tail, bool(is_undecided))
