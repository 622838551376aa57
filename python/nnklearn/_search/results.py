"""What a search returns to users."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from nnklearn import _core
from nnklearn._search.protocols import Radius
from nnklearn._search.selection import Ragged
from nnklearn._util.checks import check_number
from nnklearn._util.records import brief
from nnklearn._util.types import Array


class _Pair(NamedTuple):
    distances: Array
    indices: Array


class Neighbors(_Pair):
    """The rows that a search found for each query, nearest first.

    Rows at the same distance are in the order of their row numbers. The result unpacks as the pair
    `distances, indices`. After a radius search, each attribute is an object array that holds one
    array for each query.

    Attributes
    ----------
    distances : ndarray of float64, shape (n_queries, n_neighbors)
        The distance from each query to each of its neighbours.
    indices : ndarray of int64, shape (n_queries, n_neighbors)
        The row numbers of the neighbours.
    ids : ndarray of shape (n_queries, n_neighbors)
        The ids of the neighbours, which are their row numbers unless the index was given ids. This
        attribute is not part of the pair.
    """

    def __new__(cls, distances: Array, indices: Array, ids: Array | None = None) -> Self:
        self = tuple.__new__(cls, (distances, indices))
        if ids is not None:
            self.__dict__["given_ids"] = ids
        return self

    @property
    def ids(self) -> Array:
        """The ids of the neighbours."""
        return vars(self).get("given_ids", self.indices)

    def _replace(self, **changes: Array) -> Self:
        ids = changes.pop("ids", vars(self).get("given_ids"))
        return type(self)(**(self._asdict() | changes), ids=ids)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"Neighbors is read-only, so its attribute {name} cannot be set.")

    def __repr__(self) -> str:
        ids = f", ids={brief(self.ids)}" if vars(self) else ""
        return f"Neighbors(distances={brief(self.distances)}, indices={brief(self.indices)}{ids})"


def ragged_neighbors(found: list[Ragged], catalog: _core.Catalog | None = None) -> Neighbors:
    """Join the pieces of a radius search. A catalog turns their places into numbers and ids."""

    def split(pieces: list[Array]) -> Array:
        arrays = (
            values[first:last]
            for values, part in zip(pieces, found, strict=True)
            for first, last in pairwise([0, *np.cumsum(part.counts).tolist()])
        )
        return np.fromiter(arrays, object)

    indices, ids = [part.indices for part in found], None
    if catalog is not None:
        ids = split(list(map(catalog.ids_at, indices))) if catalog.has_ids else None
        indices = list(map(catalog.numbers_at, indices))
    return Neighbors(split([part.distances for part in found]), split(indices), ids)


def checked_radius(radius: ArrayLike | None, n_queries: int, least: float = 0) -> Radius:
    """Check the user's radius, which is one number for all the queries or one for each."""
    radii = np.asarray(radius)
    if radii.ndim == 0:
        return check_number(radii.item(), "radius", least, ends="[]")
    if radii.shape != (n_queries,) or radii.dtype.kind not in "iuf":
        raise ValueError(
            f"radius must be a number, or one for each of the {n_queries} queries, but it is an "
            f"array of {radii.dtype} with shape {radii.shape}."
        )
    check_number(radii.min(initial=0).item(), "radius", least, ends="[]")
    return np.array(radii, np.float64)
