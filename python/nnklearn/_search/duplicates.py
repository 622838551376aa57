"""Groups of equal or near rows."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from nnklearn._data.equal_rows import first_equal_rows
from nnklearn._data.frames import ColumnKinds, Scaling, Schema, is_raw, read
from nnklearn._data.rows import as_rows, check_values, is_sparse
from nnklearn._search.index import Index, RowsLike, index_over, rows_of, searcher_of
from nnklearn._search.metrics import checked_metric
from nnklearn._search.searcher import Queries, Searcher
from nnklearn._util.checks import check_number, thread_count
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Ints, Mask

# Each round looks at the balls around so many rows, to find the large ones. A ball that holds a
# tenth of the rows is missed one time in 850.
_PROBES = 64
# Listing every pair in a ball this large costs more than searching the other rows again.
_LARGE_BALL, _LARGE_SHARE = 256, 1 / 256
_BYTES_A_PAIR = 64  # A pair is held in a search's result, and then as an edge of a graph.


class _Groups:
    """Rows joined so far, each under the lowest row of its group."""

    def __init__(self, count: int) -> None:
        self.lowest = np.arange(count)

    def join(self, left: Ints, right: Ints) -> None:
        left, right, count = self.lowest[left], self.lowest[right], len(self.lowest)
        if (apart := left != right).any():
            edges = np.ones(apart.sum(), bool), (left[apart], right[apart])
            _, labels = connected_components(sparse.coo_array(edges, (count, count)))
            self.lowest = np.unique(labels, return_index=True)[1][labels][self.lowest]


def _near_groups(searcher: Searcher, radius: float) -> Ints:
    """Return the lowest row that each row is linked to by steps within the radius.

    A row is *open* until every row within the radius has been joined to it.

    The rows in one large ball are joined through its centre, so their pairs are never listed. Each
    other row only asks whether its nearest in the ball is near enough, and the ball is closed.
    """
    rows, count = searcher.rows, searcher.rows.shape[0]
    groups, is_open = _Groups(count), np.ones(count, bool)
    large = max(_LARGE_BALL, _LARGE_SHARE * count)

    def balls(centres: Ints, among: Searcher) -> tuple[Ints, Ints]:
        found = among.within(Queries(rows[centres], "X"), radius)
        members = np.concatenate([part.indices for part in found])
        return members, np.concatenate([part.counts for part in found])

    def close(ball: Ints) -> None:
        groups.join(ball, np.full_like(ball, ball[0]))
        is_open[ball] = False
        if len(others := np.flatnonzero(is_open)):
            inside: Mask = np.zeros(count, bool)
            inside[ball] = True
            among = searcher.among(inside, len(others))
            near = others[among.nearest(Queries(rows[others], "X"), 1).distances[:, 0] <= radius]
            groups.join(near, np.full_like(near, ball[0]))

    while True:
        left, sizes = np.flatnonzero(is_open), [0]
        for probe in left[:: len(left) // _PROBES + 1]:
            if is_open[probe]:
                ball = balls(probe[None], searcher.among(is_open, 1))[0]
                if len(ball) > large:
                    close(ball)
                else:
                    sizes.append(len(ball))
        if np.count_nonzero(is_open) == len(left):
            break
    among = searcher.among(is_open, len(left))
    for piece in (
        pieces(len(left), _BYTES_A_PAIR * (1 + sum(sizes) // len(sizes))) if len(left) else ()
    ):
        members, counts = balls(left[piece], among)
        groups.join(np.repeat(left[piece], counts), members)
    return groups.lowest


def find_duplicates(
    X: RowsLike,
    *,
    radius: float = 0.0,
    metric: str = "euclidean",
    p: float = 2,
    columns: ColumnKinds = None,
    n_jobs: int | None = None,
) -> Ints:
    """Find the groups of rows that are equal, or that lie within `radius` of each other.

    Two rows are in one group if a chain of rows leads from one to the other, with no step longer
    than `radius`. So two rows of a group can be farther apart than the radius. Equal rows are found
    by hashing, which takes linear time however many there are.

    Parameters
    ----------
    X : frame, array-like, sparse matrix or Index of shape (n_rows, n_columns)
        The rows. Those of a frame are equal if their values are, whatever types hold the values.
        Missing values equal each other, and columns of serial numbers are ignored.
    radius : float, default=0.0
        The longest step between two rows of a group. If the table holds anything but numbers, or
        has missing values, its columns are scaled first. The radius is then in standard deviations,
        and two different categories are at distance 2. Under the cosine metric, rounding can leave
        multiples of one row up to about 1e-15 apart.
    metric : str, default="euclidean"
        Any metric of `Index` except "inner_product", under which a row need not be near itself.
    p : float, default=2
        The power of the Minkowski metric: 1 gives the Manhattan distance, and 2 the Euclidean.
    columns : dict, default=None
        Overrides how some columns of a frame are read, as in `{"zip": "category"}`.
        `describe_columns` lists the choices.
    n_jobs : int or None, default=None
        The number of threads. None uses every core.

    Returns
    -------
    ndarray of int64, shape (n_rows,)
        For each row, the lowest row number in its group. `X[np.unique(result)]` keeps one row of
        each group, and the result can be passed as `groups` to `leave_one_out`.

    Examples
    --------
    >>> from nnklearn import find_duplicates
    >>> X = [[0, 0], [5, 5], [0, 0], [5, 5.1]]
    >>> find_duplicates(X).tolist(), find_duplicates(X, radius=0.5).tolist()
    ([0, 1, 0, 3], [0, 1, 0, 1])
    """
    chosen, radius = checked_metric(metric, p), check_number(radius, "radius", ends="[]")
    if chosen.least < 0:
        raise ValueError(
            "find_duplicates needs a distance under which each row is nearest to itself, and "
            f"metric={metric!r} is not one. Use 'cosine' to compare directions."
        )
    if is_raw(X, columns) and (is_sparse(X) or len(X)):  # type: ignore[arg-type]
        raw = read(X)
        schema = Schema.fitted(raw, columns=columns)
        codes = schema.codes(raw)
        if radius == 0 and chosen.zero_only_if_equal:
            return first_equal_rows(schema.value_numbers(raw), threads=thread_count(n_jobs))
        X = Scaling.fitted(schema, codes).rows_with_rare_categories(codes)
    if isinstance(X, Index) and len(X):
        X = index_over(X, chosen, device="cpu", n_jobs=n_jobs, needed_by="find_duplicates")
    table = rows_of(X, "X", may_be_empty=True)
    chosen.check_width(table.shape[1], "X")
    if table.shape[0] == 0:
        return np.empty(0, np.int64)
    rows = as_rows(table)
    check_values(rows, "X")
    lowest = first_equal_rows(rows, threads=thread_count(n_jobs))
    if radius > 0 or not chosen.zero_only_if_equal:
        distinct = np.flatnonzero(lowest == np.arange(len(lowest)))
        rows = rows if len(distinct) == len(lowest) else rows[distinct]
        searcher = searcher_of(index_over(rows, chosen, device="cpu", n_jobs=n_jobs, copy=False))
        lowest = distinct[_near_groups(searcher, radius)][np.searchsorted(distinct, lowest)]
    return searcher_of(X).numbered(lowest) if isinstance(X, Index) else lowest
