"""How many of a table's rows chance would make equal to a row, with columns that are dependent.

A row's chance is the product of its values' chances, each given the columns before it. A value is
counted in three ever narrower contexts: all the rows, the rows that share the one earlier column
that tells most of it, and the rows that share all the earlier columns. Each count is shrunk toward
the one before, as in a hierarchy of Dirichlet processes. How far it is shrunk is measured between
distinct rows alone, lest copies explain themselves.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from nnklearn._data.equal_rows import row_keys
from nnklearn._data.rows import Table, as_floats
from nnklearn._util.types import Array, Floats, Ints

_MOST_COLUMNS = 48  # The most varied columns are modelled, and the others are taken as one.
_MOST_SAMPLED, _MOST_SAMPLED_VALUES = (
    2000,
    1 << 22,
)  # The columns' order and parents come from these.
_MOST_PARENTS = 16  # A column's parent is sought among so many columns before it.
_NEVER = 1e-12  # A lower count by chance than this could change no verdict.
# Dependence is halved if only this share of the rows show it, since a few near copies do that too.
_TELLING_SHARE = 0.1
_FEW_PAIRS = 8  # So many pairs of rows, counted both ways, may be expected where none is seen.
_MOST_CARRIED = 0.1


def numbered(values: Array) -> Ints:
    """Number the distinct values from 0, and return each one's number. NaN is a value."""
    return np.asarray(pd.factorize(values + 0, use_na_sentinel=False)[0])


def _joint(left: Ints, right: Ints) -> Ints:
    return numbered(left * (right.max() + 1) + right)


def _others(sets: Ints, sizes: Ints) -> Floats:
    """For each distinct row, count the other rows of its set. `sizes` are the rows' repeats."""
    return np.asarray(np.bincount(sets, sizes)[sets] - sizes, float)


class _Context(NamedTuple):
    """For each distinct row, its repeats, and the other rows that share its context and value."""

    sizes: Ints
    sharing: Floats
    agreeing: Floats

    @classmethod
    def of(cls, contexts: Ints, with_values: Ints, sizes: Ints) -> "_Context":
        return cls(sizes, _others(contexts, sizes), _others(with_values, sizes))

    def dependence(self, chances: Floats) -> float:
        """Return Cohen's κ: how far rows of one context agree beyond the `chances`, from 0 to 1."""
        # A row counts as often as it occurs, but no more often than the rows it is compared with.
        weights = np.minimum(self.sizes, self.sharing)
        excess = weights @ (self.agreeing / np.maximum(self.sharing, 1) - chances)
        room = (weights + _TELLING_SHARE) @ (1 - chances)
        return max(float(excess), 0) / float(room) if room > 0 else 0.0

    def refined(self, chances: Floats, dependence: Floats | float) -> Floats:
        """Return the chance of each row's value in its context, which holds that row too."""
        own = np.maximum(self.sizes - 1, 1)  # The last repeat is the one in question.
        agreeing, sharing = self.agreeing + own, self.sharing + own
        prior = 1 - dependence
        return (prior * chances + dependence * agreeing) / (prior + dependence * sharing)


def _overall_chances(values: Ints, sizes: Ints, elsewhere: Floats | float) -> Floats:
    """Return each value's share of the other rows. `elsewhere` is the chance of its row's rest.

    A value that no other row has counts as half a row's. It counts as less in a column whose values
    hardly repeat among the distinct rows, as a measurement's do not.
    """
    # By Good and Turing's estimate, a value that is seen once is worth 2 N₂ / N₁ rows, where Nₖ
    # values are seen k times. The added constant keeps the estimate above 0, and is so small that
    # one copy can be proven by a column in which nothing else repeats.
    seen = np.bincount(np.bincount(values), minlength=3)
    worth = (2 * seen[2] + 0.05) / max(seen[1], 1)
    # Rows that share such a value are distinct only if they differ elsewhere, so the estimate has
    # missed the share of them that agree in the other columns.
    unseen = np.minimum(worth / np.maximum(1 - elsewhere, _NEVER), 0.5)
    return np.maximum(_others(values, sizes), unseen) / np.maximum(sizes.sum() - sizes, 1)


def _given_a_parent(
    values: Ints, earlier: list[Ints], sizes: Ints, chances: Floats, sample: Ints
) -> Floats:
    """Refine the chances by the earlier column on which the values depend most in the `sample`."""
    if not earlier:
        return chances

    def under(parent: Ints, rows: Ints | slice) -> _Context:
        return _Context.of(parent[rows], _joint(parent[rows], values[rows]), sizes[rows])

    best = max(earlier, key=lambda parent: under(parent, sample).dependence(chances[sample]))
    context = under(best, slice(None))
    return context.refined(chances, context.dependence(chances))


def expected_equals(distinct: Table, sizes: Ints, asked: Ints) -> tuple[Floats, Floats]:
    """Return how many rows chance would make equal to each of the `asked` ones.

    The second result is what independent columns would give. The table is given as
    its `distinct` rows, and how often each occurs.
    """
    n_rows, width = sizes.sum(), distinct.shape[1]
    n_sampled = min(_MOST_SAMPLED, max(2, _MOST_SAMPLED_VALUES // width))
    sample = np.argsort(row_keys(distinct))[:n_sampled]  # This does not follow the rows' order.
    ordered = np.sort(np.nan_to_num(as_floats(distinct[sample]), nan=np.inf), axis=0)
    variety = np.count_nonzero(ordered[1:] != ordered[:-1], axis=0)
    # The plainest columns come first, so that contexts stay large for as long as they can.
    order = np.lexsort([np.sum(ordered != ordered[len(ordered) // 2], axis=0), variety])
    rest = np.sort(order[:-_MOST_COLUMNS])
    groups = [*order[-_MOST_COLUMNS:, None], *[rest] * bool(len(rest))]

    expected, prefixes = np.full(len(sizes), float(n_rows)), np.zeros(len(sizes), np.int64)
    independent, earlier, carried = expected.copy(), list[Ints](), 0.0
    for columns in groups:
        if expected[asked].max() < _NEVER:
            break
        values = numbered(row_keys(distinct[:, columns]))
        chances = _overall_chances(values, sizes, expected / n_rows if columns is groups[-1] else 0)
        independent *= chances
        chances = _given_a_parent(values, earlier[-_MOST_PARENTS:], sizes, chances, sample)
        longer = _joint(prefixes, values)
        context = _Context.of(prefixes, longer, sizes)
        # A column that is derived from earlier ones never parts rows that agree in those. That
        # leaves no distinct rows to agree, but far fewer are parted than the chances predict.
        parted, predicted = np.sum(context.sharing - context.agreeing), expected @ (1 - chances)
        derived = 1 - (4 * parted + _FEW_PAIRS) / max(predicted, _NEVER)
        # Few distinct rows agree up to the last columns, so dependence is hard to see there. A
        # common value is taken to have some of the dependence that earlier columns showed.
        seen = context.dependence(chances)
        carried = min(max(carried, seen), _MOST_CARRIED)
        dependence = np.maximum(max(seen, derived), carried * np.minimum(4 * chances, 1))
        expected *= context.refined(chances, dependence)
        prefixes, earlier = longer, [*earlier, values]
    # Chance cannot have made many more pairs of equal rows than the table has.
    expected *= min(1, (sizes @ (sizes - 1) + _FEW_PAIRS) / max(sizes @ expected, _NEVER))
    return expected[asked], independent[asked]
