"""The public `Index`, with its state and its files.

An `Index` is a handle on one unchanging `state`, and a change swaps in the next state whole, so
searches need no lock. `contents` is a state as plain values, which is what a pickle holds. `files`
reads and writes those in the saved format, and `known_files` keeps a save from undoing another
writer's.

The functions exported here are the other layers' only way into an `Index`.
"""

from nnklearn._search.index.index import (
    Index,
    RowsLike,
    columns_of,
    index_over,
    rows_of,
    searcher_of,
    state_of,
    with_columns,
)

__all__ = [
    "Index",
    "RowsLike",
    "columns_of",
    "index_over",
    "rows_of",
    "searcher_of",
    "state_of",
    "with_columns",
]
