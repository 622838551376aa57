"""Embeddings of varying length: how they are told from a table, and when a length is strange.

An embedding's meaning is in its direction. If the lengths vary, the Euclidean distance finds every
long row strange and every short one ordinary. In a table a long row really is strange, so the
detector leaves the Euclidean distance only if the rows show every sign of being embeddings.
"""

import numpy as np
from scipy import linalg

from nnklearn._data.frames.scaling import spread_of
from nnklearn._data.rows import Table, as_floats
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Array, Floats

_FEWEST_COLUMNS, _FEWEST_ROWS, _MOST_SAMPLED = 32, 100, 512
# Independent columns alone spread the logarithm of the length by 1 / √(2 columns). Lengths vary if
# they are spread this many times as far.
_BEYOND_CHANCE = 1.5
# The detail of a row is what up to this many principal directions leave of it. In embeddings it
# grew as the length to a power of 0.88 or more, and in pixels and spectra to one under 0.6.
_LEADING, _LEAST_POWER = 32, 0.7
# The columns of embeddings were up to 1.25 times as skewed as random directions, and those of
# tables at least 1.8 times.
_MOST_SKEW_RATIO, _N_DIRECTIONS = 1.5, 256
# Rectified activations are wide and skewed, and have more distinct values than pixels have.
_RECTIFIED_COLUMNS, _RECTIFIED_SKEW, _PIXEL_VALUES = 256, 1.5, 256
_LEAST_AGREEMENT = 0.7  # Two halves of their columns agree this often on whether a row is long.
_STRANGE_LENGTH = 4  # A length so many standard deviations out has a strangeness of 1.


def log_lengths(rows: Table) -> Floats:
    squares = []
    for piece in pieces(rows.shape[0], 8 * rows.shape[1]):
        values = as_floats(rows[piece])
        squares.append(np.einsum("ij,ij->i", values, values))
    return np.log(np.maximum(np.concatenate(squares), 1e-300)) / 2


def _usual_skew(values: Floats) -> float:
    """Return the median size of the skewness of the columns that vary."""
    centred = values - values.mean(axis=0)
    squares = np.square(centred)
    variances, thirds = squares.mean(axis=0), (squares * centred).mean(axis=0)
    varies = variances > 1e-20
    return float(np.median(np.abs(thirds[varies]) / variances[varies] ** 1.5)) if any(varies) else 0


def _scale_whole(directions: Floats, logs: Floats) -> bool:
    """Return whether a longer row is longer in its detail too. The rows are sorted by length."""
    # Few rows would each own a part of the leading directions, and so get fewer of those.
    count, third = min(_LEADING, directions.shape[1] // 4, len(logs) // 16), len(logs) // 3
    leading = len(logs) - count, len(logs) - 1
    squares, vectors = linalg.eigh(directions @ directions.T, subset_by_index=leading)
    details = logs + np.log(np.maximum(1 - np.square(vectors) @ squares, 1e-12)) / 2
    rise, run = (np.median(line[-third:]) - np.median(line[:third]) for line in (details, logs))
    return bool(rise > _LEAST_POWER * run)


def _have_no_own_axes(directions: Floats) -> bool:
    """Return whether the columns are shaped like any other direction, as a linear layer's are."""
    others = np.random.default_rng(0).standard_normal((directions.shape[1], _N_DIRECTIONS))
    return _usual_skew(directions) < _MOST_SKEW_RATIO * _usual_skew(directions @ others)


def _are_rectified(rows: Floats, directions: Floats) -> bool:
    """Return whether the rows look like pooled activations, such as a ResNet's."""
    if rows.shape[1] < _RECTIFIED_COLUMNS or rows.min() < 0 or np.all(rows == np.rint(rows)):
        return False
    if len(np.unique(rows[:: 1 + len(rows) // _FEWEST_ROWS])) <= _PIXEL_VALUES:
        return False
    # In a table of long tails, a row is long for a few values, and so in one half of its columns.
    halves = [log_lengths(half) for half in np.array_split(rows, 2, axis=1)]
    are_long = [half > np.median(half) for half in halves]
    agreement = np.mean(are_long[0] == are_long[1])
    return bool(agreement > _LEAST_AGREEMENT and _usual_skew(directions) > _RECTIFIED_SKEW)


def embedding_lengths(rows: Array) -> Floats | None:
    """Return the logarithms of the rows' lengths, if they are embeddings of varying length."""
    n_rows, width = rows.shape
    if width < _FEWEST_COLUMNS or n_rows < _FEWEST_ROWS:
        return None
    logs = log_lengths(rows)
    if not np.isfinite(logs).all():
        return None
    low, high = np.quantile(logs, [0.16, 0.84])
    if (high - low) / 2 * np.sqrt(2 * width) <= _BEYOND_CHANCE:
        return None
    # The sample is spread evenly through the lengths, so it does not follow the rows' order. It
    # leaves out both ends, where rows of zeros and huge values lie.
    inner = np.argsort(logs)[n_rows // 50 : -(n_rows // 50)]
    chosen = inner[np.linspace(0, len(inner), min(len(inner), _MOST_SAMPLED), False, dtype=int)]
    some = as_floats(rows[chosen])
    directions = some / np.exp(logs[chosen, None])
    is_shaped = _have_no_own_axes(directions) or _are_rectified(some, directions)
    return logs if is_shaped and _scale_whole(directions, logs[chosen]) else None


def length_scale(logs: Floats) -> tuple[float, float]:
    """Return the usual logarithm of a length, and how far from it one has a strangeness of 1."""
    return float(np.median(logs)), _STRANGE_LENGTH * spread_of(np.sort(logs))
