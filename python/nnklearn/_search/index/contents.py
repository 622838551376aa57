"""What an index holds, as plain values: the form in which it is copied, pickled and written.

Contents have only the rows that are present, and nothing that depends on a CPU or a device. An
`IndexState` is built from them, and gives them back.
"""

from collections.abc import Sequence
from typing import NamedTuple

from nnklearn._data.rows import Table, plain_rows, restored_rows
from nnklearn._search.backends.cpu import unbuilt
from nnklearn._search.index.state import IndexState, named
from nnklearn._search.metrics import Metric, checked_metric
from nnklearn._search.protocols import SegmentBackend
from nnklearn._search.segments.segment import Held, Recipe
from nnklearn._util.saving import State
from nnklearn._util.types import Array, Ints


class Contents(NamedTuple):
    tables: list[Table]  # The rows, in at least one table. Dense rows have one for each type.
    metric: Metric
    ids: Array | None  # None if each row's id is its number.
    numbers: Ints | None  # None if the rows are numbered 0, 1, 2 and so on.
    next_number: int
    column_names: tuple[str, ...] | None

    @classmethod
    def of(cls, state: IndexState) -> "Contents":
        catalog, (metric, _, _, columns) = state.catalog, state.recipe
        tables = state.segments.layout.tables_by_type() if len(catalog) else [state.like]
        return cls(tables, metric, *state.saved_names(), catalog.next_number, columns)

    def checked_state(
        self, kind: type[SegmentBackend], recipe: Recipe, name: str, copies: Sequence[bool]
    ) -> IndexState:
        """Check the rows, which the user calls `name`, and build their segments.

        `copies` says for each table whether it is to be copied.
        """
        empty, pairs = self._empty_state(kind, recipe), zip(self.tables, copies, strict=True)
        held = [part for table, copy in pairs for part in empty.hold(table, name, copy)]
        return self._added_to(empty, held)

    def trusted_state(self, kind: type[SegmentBackend], recipe: Recipe) -> IndexState:
        """Hold rows that are known to be good where they are, on the CPU, and build nothing yet."""
        held = [unbuilt(table, recipe.metric) for table in self.tables if table.shape[0]]
        return self._added_to(self._empty_state(kind, recipe), held)

    def _empty_state(self, kind: type[SegmentBackend], recipe: Recipe) -> IndexState:
        return IndexState.empty(kind, recipe._replace(columns=self.column_names), self.tables[0])

    def _added_to(self, empty: IndexState, held: Sequence[Held]) -> IndexState:
        return empty.appended(named(held, self.numbers, self.ids), self.next_number)


def pickled(state: IndexState) -> State:
    """Return what a pickle of the index stores. A key is left out where its value is the usual."""
    _, device, n_jobs, _ = state.recipe
    tables, metric, ids, numbers, next_number, columns = Contents.of(state)
    saved: State = {"rows": plain_rows(tables[0]), "n_jobs": n_jobs}
    saved |= {"metric": metric.name, "p": metric.p, "device": device}
    optional = {
        "later_rows": list(map(plain_rows, tables[1:])) or None,
        "ids": ids,
        "columns": columns,
        "numbering": None if numbers is None else (numbers, next_number),
    }
    return saved | {name: value for name, value in optional.items() if value is not None}


def unpickled(saved: State) -> tuple[Contents, Recipe]:
    """Read what `pickled` returned."""
    tables = [restored_rows(rows) for rows in (saved["rows"], *saved.get("later_rows", ()))]
    metric = checked_metric(saved["metric"], saved["p"])
    numbers, next_number = saved.get("numbering", (None, sum(table.shape[0] for table in tables)))
    contents = Contents(
        tables, metric, saved.get("ids"), numbers, next_number, saved.get("columns")
    )
    return contents, Recipe(metric, saved["device"], saved["n_jobs"])
