"""What a back end must provide, and the capabilities that it may add.

A `Backend` has one required method, `search`. Everything else is a capability: a class of its own,
which a back end inherits if it can do that thing. `Weighing.of(backend)` returns the back end as
that capability, or else raises an error that names the back end and what it lacks. A *shortcut* is
a capability that only saves time. `Searcher` takes it where it is offered, and the results are the
same without it.

These are plain base classes, whose abstract methods mypy enforces. Testing for a `typing.Protocol`
or an `ABC` would take long enough to show in a quick query.
"""

import sys
from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self, TypeAlias

from nnklearn import _core
from nnklearn._data.rows import Table, as_rows, row_bytes
from nnklearn._search.metrics import Metric
from nnklearn._search.segments.segment import HasLayout, Held, Layout, PresentRows, Recipe
from nnklearn._search.selection import Exclusion, Nearest, Ragged
from nnklearn._util.types import Array, Floats, Ints, Mask

# One radius for all the queries, or one for each.
Radius: TypeAlias = float | Floats
# The distances, the row numbers, and the ids if the rows have any.
Answer: TypeAlias = tuple[Floats, Ints, Array | None]
# The fields theta, weights, residual, size, diameter and bandwidth of `Polytopes`.
Weighed: TypeAlias = tuple[Floats, Floats, Floats, Ints, Floats, Floats]


class Batch(NamedTuple):
    """A piece of the queries, with all that a back end needs to search for them."""

    rows: Table  # The queries, as `Backend.prepare` returned them.
    piece: slice  # Where they stand among all the queries.
    name: str  # What the user calls the queries, for messages.
    own_rows: bool  # Whether the queries are the stored rows themselves.
    exclusion: Exclusion
    threads: int
    recall: float = 1.0  # A back end may find a larger share of the nearest rows than this.


class Rule(NamedTuple):
    """How a query's first k candidates are weighed. The core reads the fields in this order."""

    k: int
    kernel: _core.Kernel | None  # None stands for the user's own kernel.
    sigma: float  # A negative value stands for the distance to each query's farthest candidate.
    alpha: float
    optimise: bool


class Backend:
    """Searches one unchanging state of some rows, which it knows by their places alone."""

    rows: Table
    metric: Metric | None  # None if someone else computes the distances or the kernel.
    label: str  # What messages call the back end, such as "device='cuda'".
    precomputed: bool = False  # Whether a row or a query has a column for each stored row.
    most_neighbors: int = sys.maxsize  # The most rows that one search can find for a query.

    @abstractmethod
    def search(self, batch: Batch, out: Nearest) -> None:
        """Write each query's nearest rows. Raise `_core.BadRow` for a query that is not finite."""

    def prepare(self, table: Table) -> Table:
        """Convert queries to the form that the other methods take."""
        return as_rows(table, like=self.rows)

    def query_bytes(self, table: Table, k: int) -> int:
        """Return the memory that one of these queries needs, beside its results."""
        return row_bytes(table, self.rows)

    def reported(self, distances: Floats) -> Floats:
        """Convert the values that `search` orders by to the distances that users see."""
        return distances


class _Capability(Backend):
    """Something that a caller may need, and that not every back end can do."""

    description: ClassVar[str]

    @classmethod
    def of(cls, backend: Backend) -> Self:
        """Return the back end if it has this capability, and otherwise refuse by name."""
        if not isinstance(backend, cls):
            raise ValueError(f"{backend.label} does not support {cls.description}.")
        return backend


class RadiusSearch(_Capability):
    description = "a radius search"

    @abstractmethod
    def search_within(self, batch: Batch, radius: Radius) -> Ragged:
        """Return the rows at that distance or less from each query."""


class Ranking(_Capability):
    description = "candidates from another search"

    @abstractmethod
    def rank(self, batch: Batch, proposals: Ints, out: Nearest) -> None:
        """Write the nearest of each query's proposed rows, among which −1 is padding."""


class Weighing(_Capability):
    description = "NNK weights"

    @abstractmethod
    def weigh(self, found: Nearest, rules: Sequence[Rule], threads: int) -> list[Weighed]:
        """Return the polytopes under each rule. Raise `_core.BadProblem` if a query has none."""


class Filtering(_Capability):
    description = "a search among chosen rows"

    @abstractmethod
    def among(self, mask: Mask, n_queries: int, threads: int) -> Backend:
        """Return a back end over the same rows that finds only those in the mask.

        `n_queries` says how many queries will come, and so how much preparation will pay.
        """


class Subsetting(_Capability):
    description = "taking a subset of its rows"

    @abstractmethod
    def subset(self, places: Ints, threads: int) -> Backend:
        """Return a back end of the same kind that holds only the rows at `places`, in order."""


class SmallCallShortcut(Backend):
    @abstractmethod
    def answer(self, queries: Array, k: int, recall: float, threads: int) -> Answer | None:
        """Search for a few queries that need no conversion, and name the rows, in one step.

        Return None for any other call, including a bad one, which `search` then handles.
        """


class OwnRowsShortcut(Backend):
    @abstractmethod
    def search_own(self, out: Nearest, recall: float, threads: int) -> None:
        """Write every stored row's nearest among the others, faster than batches would."""


class WeighingShortcut(Backend):
    @abstractmethod
    def search_and_weigh(self, batch: Batch, out: Nearest, rules: Sequence[Rule]) -> list[Weighed]:
        """Do `search` and `weigh` at once, so that the candidates can stay on a device."""


class SegmentBackend(Weighing, Filtering, Subsetting):
    """A back end that an index can keep its segments in."""

    metric: Metric
    segment_growth: ClassVar[int] = 2  # The merge policy's factor between sizes of segments.
    merges_in_background: ClassVar[bool] = False

    @abstractmethod
    def __init__(self, segments: HasLayout, recipe: Recipe) -> None: ...

    @staticmethod
    @abstractmethod
    def hold(table: Table, name: str, recipe: Recipe, copy: bool) -> list[Held]:
        """Check the rows that the user calls `name`, and build one or more segments' worth."""

    def optimize(self, threads: int, progress: bool) -> None:
        """Build now what a recall below 1 would have built behind the queries, if anything."""

    @classmethod
    def join(cls, run: Layout, recipe: Recipe, beside: bool) -> Held:
        """Build one segment's worth from the rows that are present in a run of segments.

        `beside` says that other work goes on meanwhile, and needs some of the threads.
        """
        (held,) = cls.hold(PresentRows(run)[:], "X", recipe, False)
        return held
