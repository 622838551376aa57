"""What every way of finding and weighing candidates provides."""

import sys
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, NoReturn, Protocol, TypeAlias

import numpy as np

from nnklearn import _core
from nnklearn._data.rows import Table, as_rows, row_bytes
from nnklearn._search.metrics import Metric
from nnklearn._search.segments.segment import HasLayout, Held, Layout, PresentRows, Recipe
from nnklearn._search.selection import Exclusion, Nearest, Ragged
from nnklearn._util.types import Array, Floats, Ints, Mask

Radius: TypeAlias = float | Floats  # For all queries, or for each.
Answer: TypeAlias = tuple[Floats, Ints, Array | None]  # Distances, row numbers, and any ids.

# theta, weights, residual, size, diameter, bandwidth
Weighed: TypeAlias = tuple[Floats, Floats, Floats, Ints, Floats, Floats]

# Under the cosine, a row may be given the distance of one of its multiples, which rounding leaves
# no farther than this from it.
_MULTIPLES_APART = 1e-28


class Batch(NamedTuple):
    """A piece of the queries, as `Backend.prepare` returned it."""

    rows: Table
    piece: slice  # Its place among all the queries.
    name: str  # What the user calls those.
    own_rows: bool  # Whether they are the stored rows.
    exclusion: Exclusion
    threads: int
    recall: float = 1.0  # A back end may find more of the nearest rows than this, or all.


class Rule(NamedTuple):
    """How a query's first k candidates are weighed, in the order that the core reads."""

    k: int
    kernel: _core.Kernel | None  # None for the user's own.
    sigma: float  # Negative: the distance to each query's farthest candidate.
    alpha: float
    optimise: bool


class Backend(Protocol):
    """Searches and weighs some rows, which it knows by place. What it lacks, it refuses by name."""

    rows: Table
    metric: Metric | None  # None where the values are someone else's.
    label: str  # For messages, such as "device='cuda'".
    device: str = "cpu"
    precomputed: bool = False  # Whether a row or query has a column for each stored row.
    most_neighbors: int = sys.maxsize  # The most rows that one search can find for a query.

    def search(self, batch: Batch, out: Nearest) -> None:
        """Write each query's nearest rows. Raises `_core.BadRow` for a query that is not finite."""

    def answer(self, queries: Array, k: int, recall: float, threads: int) -> Answer | None:
        """A few queries that need no conversion, in one step. None leaves them to `search`."""
        return None

    def search_own(self, out: Nearest, recall: float, threads: int) -> bool:
        """Write every row's nearest among the others, if it is faster so than in batches."""
        return False

    def search_within(self, batch: Batch, radius: Radius) -> Ragged:
        self.refuse("radius search")

    def rank(self, batch: Batch, proposals: Ints, out: Nearest) -> None:
        """Write the nearest of each query's proposed rows, among which −1 is padding."""
        self.refuse("way to take candidates")

    def weigh(self, found: Nearest, rules: Sequence[Rule], threads: int) -> list[Weighed]:
        """The candidates' polytopes under each rule. Raises `_core.BadProblem` if there is none."""
        self.refuse("NNK weights")

    def search_and_weigh(
        self, batch: Batch, out: Nearest, rules: Sequence[Rule]
    ) -> list[Weighed] | None:
        """Both steps, if the back end can keep the candidates where they are in between."""
        self.search(batch, out)
        return None

    def among(self, mask: Mask, n_queries: int, threads: int) -> "Backend":
        """The same rows, ready for so many queries to find only those in the mask."""
        self.refuse("way to search among some rows")

    def subset(self, places: Ints, threads: int) -> "Backend":
        """Its like over some of its rows."""
        self.refuse("way to search some of its rows")

    def prepare(self, table: Table) -> Table:
        """Queries in the form that the other methods take."""
        return as_rows(table, like=self.rows)

    def query_bytes(self, table: Table, k: int) -> int:
        """The memory that one of these queries needs, beside its results."""
        return row_bytes(table, self.rows)

    def equals_query(self, table: Table, found: Nearest) -> Mask:
        """True for at least the first found row that has a query's values, and for no other row."""
        distances, equal = found.distances, np.zeros(found.distances.shape, bool)
        queries = as_rows(table, like=self.rows)
        # Between unit rows, distance 0 does not prove equality, and zero rows are at 1.
        possible = (distances <= _MULTIPLES_APART) | ((distances == 1) & (distances[:, :1] == 1))
        for place in np.flatnonzero(possible.any(axis=0)):
            asked = np.flatnonzero(possible[:, place] & ~equal.any(axis=1))
            differ = np.asarray(
                np.sum(as_rows(self.rows[found.indices[asked, place]]) != queries[asked], axis=1)
            )
            equal[asked[differ == 0], place] = True
        return equal

    def reported(self, distances: Floats) -> Floats:
        """The distances that users see, from the values that `search` orders by."""
        return distances

    def refuse(self, what: str) -> NoReturn:
        raise ValueError(f"{self.label} has no {what}.")


class SegmentBackend(Backend, Protocol):
    """A back end that an index can keep its segments in."""

    segment_growth: ClassVar[int] = 2  # See `runs_to_merge`.
    merges_in_background: ClassVar[bool] = False

    def __init__(self, segments: HasLayout, recipe: Recipe) -> None: ...

    @staticmethod
    def hold(table: Table, name: str, recipe: Recipe, copy: bool) -> list[Held]:
        """Check the rows that the user calls `name`, and build one or more segments' worth."""

    @classmethod
    def join(cls, run: Layout, recipe: Recipe, beside: bool) -> Held:
        """The same for the rows that are present in some segments, perhaps `beside` other work."""
        (held,) = cls.hold(PresentRows(run)[:], "X", recipe, False)
        return held
