"""The columns that alone predict the target too well, as one recorded after the outcome does."""

import numpy as np
from scipy import stats

from nnklearn._analysis.votes import indicators
from nnklearn._data.folds import folds_of, renumbered
from nnklearn._data.frames import Reading
from nnklearn._data.rows import Table, as_floats
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Array, Floats, Ints, Mask

_MOST_ROWS, _MOST_CLASSES, _FOLDS = 20_000, 100, 3
# In a table of more columns than this, a quick look at some of the rows chooses those to examine.
_MOST_COLUMNS, _SCREENED_ROWS, _CHOSEN_COLUMNS = 2000, 1000, 50
_MANY_COLUMNS, _BEST_FEW = 100, 8
# The share of the target's variance that a column must explain. Honest columns explain more of a
# value than of a class: a diamond's weight explains 0.93 of its price's rank.
_LEAST_FOR_CLASSES, _LEAST_FOR_VALUES = 0.72, 0.94


def _bins(values: Floats, targets: Floats, known: Mask, is_category: bool) -> Ints:
    """Return each value's bin.

    Each distinct value has one, or else there are about as many bins as the square root of the
    rows. Missing values have a bin of their own.
    """
    distinct = np.unique(values)
    count = int(np.clip(np.sqrt(len(values)), 4, 128))
    if not is_category and len(distinct) > count:
        order = np.flatnonzero(known)[np.argsort(values[known])]
        ordered = values[order]
        # One more edge stands where the best single split does, so that no bin straddles it.
        sums, sizes = np.cumsum(targets[order], axis=0)[:-1], np.arange(1, len(order))
        gains = np.square(sums).sum(axis=1) / (sizes * sizes[::-1]) * (np.diff(ordered) > 0)
        best = ordered[gains.argmax() : gains.argmax() + 2].mean()
        distinct = np.unique([*ordered[:: 1 + len(order) // count], best, np.inf])
    return np.searchsorted(distinct, values)


def _explained(values: Floats, targets: Floats, folds: Ints, is_category: bool) -> float:
    """Return the R², out of fold, of predicting the centred targets by their mean in each bin."""
    errors = 0.0
    for fold in range(folds.max() + 1):
        known = folds != fold
        bins = _bins(values, targets, known, is_category)
        members = indicators(bins)[known].T
        means = members @ targets[known] / (members.sum(axis=1)[:, None] + 0.1)
        errors += np.square(targets[~known] - means[bins[~known]]).sum()
    return max(0.0, 1 - errors / np.square(targets).sum())


def _most_correlated(table: Table, codes: Ints, targets: Floats) -> Ints:
    """Return the codes whose ranks follow the targets most closely. Missing values rank last."""
    step, scores = 1 + len(targets) // _SCREENED_ROWS, np.empty(len(codes))
    some, targets = table[::step], targets[::step]
    for piece in pieces(len(codes), 32 * len(targets)):
        ranks = stats.rankdata(np.nan_to_num(as_floats(some[:, codes[piece]]), nan=np.inf), axis=0)
        ranks -= ranks.mean(axis=0)
        squares = np.maximum(np.square(ranks).sum(axis=0), 1e-300)
        scores[piece] = np.square(targets.T @ ranks).sum(axis=0) / squares
    return codes[np.argsort(-scores, kind="stable")[:_CHOSEN_COLUMNS]]


def _stand_out(shares: Floats) -> Mask:
    """Find the columns that an easy task does not explain. In any other task, that is all of them.

    Where many columns tell much, the task is merely easy, and only a nearly perfect one stands out.
    Among hundreds of pixels or features the best few tell far more than a usual one, so a column is
    compared with those.
    """
    is_wide = len(shares) > _MANY_COLUMNS
    if np.count_nonzero(shares > 0.5) <= (2 if is_wide else max(2, len(shares) // 3)):
        return np.ones(len(shares), bool)
    rival = np.sort(shares)[-_BEST_FEW] if is_wide else np.median(shares)
    return np.asarray(1 - shares < 0.1 * (1 - rival))


def leakage(
    reading: Reading, outputs: Array, are_classes: bool, units: Ints
) -> tuple[Floats, Mask]:
    """Return the share of the target that each column explains, and whether that is too much.

    `outputs` has a column for each output, of values or of the classes' codes.
    """
    schema, rng = reading.schema, np.random.default_rng(0)
    shares, kinds = np.zeros(len(schema.names)), schema.kinds
    codes = np.flatnonzero(
        ~np.isin(kinds, ["ignore", "vector"]) & ((kinds != "date") | (schema.parts == 0))
    )
    rows = np.sort(rng.permutation(len(outputs))[:_MOST_ROWS])
    folds = folds_of(renumbered(units[rows]), outputs[rows, 0], _FOLDS, rng)
    table, is_category = reading.codes[rows], schema.sizes > 0
    for output in outputs[rows].T if folds.any() else ():
        if are_classes:
            common = np.argsort(-np.bincount(output), kind="stable")[:_MOST_CLASSES]
            targets = 1.0 * (output[:, None] == common[: 1 if len(common) == 2 else None])
        else:
            targets = stats.rankdata(output)[:, None]
        targets -= targets.mean(axis=0)
        examined = _most_correlated(table, codes, targets) if len(codes) > _MOST_COLUMNS else codes
        for code in examined if targets.any() else ():
            found = _explained(as_floats(table[:, [code]])[:, 0], targets, folds, is_category[code])
            shares[schema.sources[code]] = max(shares[schema.sources[code]], found)
    least = _LEAST_FOR_CLASSES if are_classes else _LEAST_FOR_VALUES
    return shares, (shares >= least) & _stand_out(shares)
