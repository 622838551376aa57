"""What a store returns."""

from typing import NamedTuple

from nnklearn._store.database.metadata import Metadata
from nnklearn._store.database.records import Id
from nnklearn._util.types import Array, Floats


class Matches(NamedTuple):
    """What a store found. Each attribute is a list with one entry for each query, best first.

    An entry is shorter than `n_neighbors` only where fewer rows qualify, or the search was diverse.

    Attributes
    ----------
    ids : list of list of int or of str
    distances : list of ndarray of float64
        The exact distances to the query's row. They are NaN in a search by words alone.
    scores : list of ndarray of float64
        What the rows were ranked by, higher first: the negated distance, BM25 in a search by words
        alone, a number from 0 to 1 in a search by both, or the NNK weight in a diverse search.
    metadata : list of list of dict
    texts : list of list of str
        None for a row that was added without a text.
    """

    ids: list[list[Id]]
    distances: list[Floats]
    scores: list[Floats]
    metadata: list[list[Metadata]]
    texts: list[list[str | None]]


class Records(NamedTuple):
    """Some rows of a store, with all that it holds about them.

    Attributes
    ----------
    ids : list of int or of str
    rows : ndarray of shape (n_ids, n_columns)
    metadata : list of dict
    texts : list of str
        None for a row that was added without a text.
    """

    ids: list[Id]
    rows: Array
    metadata: list[Metadata]
    texts: list[str | None]
