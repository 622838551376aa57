"""What a store returns."""

from typing import NamedTuple

from nnklearn._store.database.metadata import Metadata
from nnklearn._store.database.records import Id
from nnklearn._util.types import Array, Floats


class Matches(NamedTuple):
    """The rows that `Store.search` found.

    Each attribute is a list with one entry for each query, and an entry lists that query's rows
    from the best to the worst. An entry has fewer than `n_neighbors` rows only if fewer rows
    qualify, or if the search had `diverse=True`.

    Attributes
    ----------
    ids : list of list of int or of str
        The ids of the rows.
    distances : list of ndarray of float64
        The exact distances from the query vector to the rows. They are NaN in a search by words
        alone.
    scores : list of ndarray of float64
        The values by which the rows were ranked, where higher is better. A score is the negated
        distance in a search by vector, the BM25 score in a search by words, a number from 0 to 1 in
        a search by both, and the NNK weight with `diverse=True`.
    metadata : list of list of dict
        The metadata of the rows.
    texts : list of list of str
        The rows' texts. A row that was added without a text has None.
    """

    ids: list[list[Id]]
    distances: list[Floats]
    scores: list[Floats]
    metadata: list[list[Metadata]]
    texts: list[list[str | None]]


class Records(NamedTuple):
    """Some rows of a store, as `Store.get` and `Store.scan` return them.

    Attributes
    ----------
    ids : list of int or of str
        The ids of the rows.
    rows : ndarray of shape (n_ids, n_columns)
        Their vectors.
    metadata : list of dict
        Their metadata.
    texts : list of str
        Their texts. A row that was added without a text has None.
    """

    ids: list[Id]
    rows: Array
    metadata: list[Metadata]
    texts: list[str | None]
