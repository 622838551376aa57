"""Statistics for a change in a few rows: counts of missing, far or stuck values and of rare kinds.

Twelve missing values that all lie in one set are one chance in 4,000, which a test of every feature
of every column would bury. So the few events worth counting are picked first, blind to the sets.
"""

import numpy as np
from scipy import sparse
from scipy.special import rel_entr
from sklearn.utils.extmath import safe_sparse_dot

from nnklearn._analysis.drift.permutations import Shuffles
from nnklearn._analysis.votes import Matrix
from nnklearn._data.rows import Csr
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Array, Floats, Ints

_FEWEST = 4  # An event needs so many rows before it could tell the sets apart.
_MOST_SHARE = 0.25  # An event that more of the rows have is left to the ranks.
# In an exponential tail the j-th spacing from the end, times j, is exponential, and the largest of
# m is about log m times their mean. A break in a column exceeds that by this sum and this factor.
_BREAK_SUM, _BREAK_FACTOR = 4, 1.5
_STUCK = 4  # A value is stuck if it has this many times the rows of the third commonest.
_LOSS_HANDICAP = (
    1.5  # In nats, since rare events appear in a new batch more often than they vanish.
)


def _upper_limit(ordered: Floats) -> Floats:
    """For each line of sorted values, return the limit beyond which a value counts as far out."""
    n = ordered.shape[1]
    low, middle, high = (ordered[:, [int(share * (n - 1))]] for share in (0.25, 0.5, 0.75))
    scale = np.where(high > low, high - low, ordered[:, [-1]] - ordered[:, [0]])
    top = ordered[:, : -int(_MOST_SHARE * n) - 2 : -1]
    with np.errstate(over="ignore", invalid="ignore"):
        bent = np.nan_to_num(np.arcsinh((top - middle) / np.where(scale > 0, scale, 1)))
    spacings = (bent[:, :-1] - bent[:, 1:]) * np.arange(1, top.shape[1])
    spacings[:, : _FEWEST - 1] = 0
    lines, best = np.arange(len(top)), spacings.argmax(axis=1)
    widest = spacings[lines, best]
    usual = (spacings.sum(axis=1) - widest) / spacings.shape[1]
    is_break = widest > _BREAK_FACTOR * (np.log(spacings.shape[1]) + _BREAK_SUM) * usual
    beyond = ordered[:, -1] + 2 * (ordered[:, -1] - middle[:, 0])
    return np.where(is_break, top[lines, best] / 2 + top[lines, best + 1] / 2, beyond)


class EventFinder:
    """Finds three rare events in each column: a far low value, a far high one, and a stuck one."""

    def __init__(self, sample: Array) -> None:
        width = sample.shape[1]
        self._low, self._high, self._stuck, self.modes = np.full((4, width), np.nan)
        for piece in pieces(width, 64 * len(sample)):
            ordered = np.sort(np.ascontiguousarray(sample[:, piece].T)).astype(np.float64)
            self._low[piece] = -_upper_limit(-ordered[:, ::-1])
            self._high[piece] = _upper_limit(ordered)
            repeats = (ordered[:, _FEWEST:] == ordered[:, :-_FEWEST]).any(axis=1)
            for at in np.flatnonzero(repeats):
                self._find_stuck(piece.start + at, ordered[at])
        if sample.dtype == np.float32:  # Comparisons in one type are twice as fast.
            with np.errstate(over="ignore"):
                limits = np.array([self._low, self._high, self._stuck, self.modes], np.float32)
            self._low, self._high, self._stuck, self.modes = limits

    def _find_stuck(self, column: int, ordered: Floats) -> None:
        starts = np.flatnonzero(np.diff(ordered, prepend=-np.inf))
        counts = np.diff(starts, append=len(ordered))
        order = np.argsort(-counts, kind="stable")[:3]
        self.modes[column] = ordered[starts[order[0]]]
        # The rarer of two is taken, since the commoner may be a zero or the fill of missing values.
        for at in order[:2] if len(order) == 3 else ():
            value, is_few = ordered[starts[at]], counts[at] <= _MOST_SHARE * len(ordered)
            is_far = not self._low[column] <= value <= self._high[column]
            if is_few and not is_far and counts[at] >= _STUCK * counts[order[2]]:
                self._stuck[column] = value

    def events(self, rows: Array) -> tuple[Ints, Ints]:
        """Return the row and the number of each event.

        Column j has the events 3j, 3j + 1 and 3j + 2.
        """
        low, high = rows < self._low, rows > self._high
        cells = np.flatnonzero(low | high | (rows == self._stuck))
        at, columns = np.divmod(cells, rows.shape[1])
        return at, 3 * columns + np.where(low[at, columns], 0, np.where(high[at, columns], 1, 2))


class Counts:
    """How unevenly the rows with an event fall into the sets, as twice the log-likelihood ratio.

    The events of one family share a handicap that grows with their number, so that many events of
    one kind do not hide the few of another.
    """

    def __init__(self, events: Csr, columns: Ints, families: Ints, shuffles: Shuffles) -> None:
        """`events` is rows by events; `columns` and `families` have an entry for each event."""
        sums = shuffles.blocks @ events
        totals = sums.sum(axis=0)
        kept = np.flatnonzero(totals >= _FEWEST)
        self.columns, self._events, self._sums = columns[kept], events[:, kept], sums[:, kept]
        self._totals, self._expected = totals[kept], shuffles.shares @ self._sums
        self._handicaps = np.log(np.bincount(families[kept])[families[kept]])
        self._sign = 1 if shuffles.chooses_X else -1

    def squares(self, choices: Matrix) -> tuple[Array, Array]:
        """Return the statistics, of shape (choices, events), without and with the handicaps."""
        found = safe_sparse_dot(choices, self._sums, dense_output=True).astype(np.float64)
        nats = rel_entr(found, self._expected)
        nats += rel_entr(self._totals - found, self._totals - self._expected)
        is_loss = self._sign * (found - self._expected) < 0
        return 2 * nats, 2 * (nats - self._handicaps - _LOSS_HANDICAP * is_loss)

    def witness(self, signs: Array, event: int) -> Array:
        has_event = self._events[:, [event]].toarray()[:, 0]
        return has_event * np.sign(signs @ has_event)


def event_matrix(rows: Ints, events: Ints, shape: tuple[int, int]) -> Csr:
    return sparse.csr_array((np.ones(len(rows), np.float32), (rows, events)), shape)
