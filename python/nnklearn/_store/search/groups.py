"""The best row for each of the best values of a key."""

from collections.abc import Callable

import numpy as np

from nnklearn._store.database.metadata import LIST_POINT, Point, Value, point_of
from nnklearn._store.search.ranking import Ranked, Ranking
from nnklearn._util.types import Ints, Mask

# The first round looks at so many rows for each group that is wanted, which is mostly enough.
ROWS_A_GROUP = 4


def _group_of(value: Value) -> tuple[Point, ...]:
    """A list counts as one value, which equals only lists of the same elements in order."""
    return (LIST_POINT, *map(point_of, value)) if isinstance(value, list) else (point_of(value),)


def best_of_groups(
    ranking: Ranking,
    k: int,
    values_of: Callable[[Ints], list[Value]],
    rows_left: Callable[[Ints, frozenset[Point]], Mask],
) -> Ranked:
    """Return the first row of each of the first k groups in a ranking.

    `values_of` gives the values of the rows with some numbers. `rows_left` gives a mask of the rows
    that pass the filter, without those that have some numbers or whose value is one of some points.
    Each round ranks only such rows, so a group of a million rows costs no more than one of ten.
    """
    groups: set[tuple[Point, ...]] = set()
    found = ranking.first(depth := ROWS_A_GROUP * k)
    best, seen = found.chosen(slice(0)), found.numbers[:0]
    while True:
        firsts = []
        for place, group in enumerate(map(_group_of, values_of(found.numbers))):
            if len(groups) < k and group not in groups:
                groups.add(group)
                firsts.append(place)
        best = best.followed_by(found.chosen(np.array(firsts, np.int64)))
        if len(groups) == k or len(found.numbers) < depth:
            return best
        seen = np.append(seen, found.numbers)
        points = frozenset(group[0] for group in groups) - {LIST_POINT}
        found = ranking.first_among(depth := 2 * depth, rows_left(seen, points))
