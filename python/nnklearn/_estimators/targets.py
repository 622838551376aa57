"""The stored rows' targets, and how those of a query's neighbours combine."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import unique_labels

from nnklearn._data.targets import checked_labels, checked_values, encode
from nnklearn._search.selection import Exclusion, neighbor_matrix
from nnklearn._util.checks import check_number
from nnklearn._util.saving import State
from nnklearn._util.types import Array, Floats, Ints

ClassWeight: TypeAlias = dict[Any, float] | str | None
Outputs: TypeAlias = Floats | list[Floats]  # Values or probabilities; a list for several labels.


class Targets(Protocol):
    @property
    def classes(self) -> Array | list[Array] | None: ...

    def combine(self, indices: Ints, weights: Floats, left_out: Exclusion | None = None) -> Outputs:
        """The weighted mean or vote. `left_out` is what a refit for each query would lack."""

    def decode(self, outputs: Outputs) -> Array:
        """The predictions."""

    def at(self, rows: Ints | slice) -> Array:
        """Those rows' y."""

    def extended(self, y: ArrayLike, n_rows: int) -> Self: ...

    def plain(self) -> State:
        """As `restored_targets` reads it."""


def vote_shares(codes: Ints, weights: Floats, n_classes: int) -> Floats:
    """Each class's share of each query's weight."""
    cells = codes + n_classes * np.arange(len(codes))[:, None]
    totals = np.bincount(cells.ravel(), weights.ravel(), len(codes) * n_classes)
    return shares(np.asarray(totals, np.float64).reshape(-1, n_classes))


def shares(totals: Floats) -> Floats:
    return totals / totals.sum(axis=1, keepdims=True)


def joined(pieces: list[Outputs]) -> Outputs:
    if isinstance(pieces[0], list):
        return [np.concatenate(one) for one in zip(*pieces, strict=True)]
    return np.concatenate(pieces)


@dataclass(frozen=True)
class Values:
    values: Floats
    classes: None = None

    def combine(self, indices: Ints, weights: Floats, left_out: Exclusion | None = None) -> Floats:
        # A sparse product adds in the neighbours' order, whatever the batch.
        sums = neighbor_matrix(weights, indices, len(self.values)) @ self.values
        return (sums.T / weights.sum(axis=1)).T

    def decode(self, outputs: Outputs) -> Array:
        return np.asarray(outputs)

    def at(self, rows: Ints | slice) -> Array:
        return self.values[rows]

    def extended(self, y: ArrayLike, n_rows: int) -> Self:
        values = checked_values(y, n_rows)
        if values.shape[1:] != self.values.shape[1:]:
            raise ValueError(
                f"y has shape {values.shape}, but the fitted y had {self.values.shape}."
            )
        return replace(self, values=np.concatenate([self.values, values]))

    def plain(self) -> State:
        return {"_targets": self.values}


@dataclass(frozen=True)
class Labels:
    classes: Array
    codes: Ints  # Each row's place in `classes`.
    class_weight: ClassWeight = None
    factors: Floats | None = None  # If that is a dict.

    def weighted(self, given: ClassWeight) -> Self:
        """Under this `class_weight`. Checking a dict costs more than a query, so it is kept."""
        if not isinstance(given, dict | str | None) or (
            isinstance(given, str) and given != "balanced"
        ):
            raise ValueError(f"class_weight must be None, 'balanced' or a dict, not {given!r}.")
        if given == self.class_weight:
            return self
        factors = None
        if isinstance(given, dict):
            for label, weight in given.items():
                check_number(weight, f"class_weight[{label!r}]")
            factors = compute_class_weight(given, classes=self.classes, y=self.classes)
        return replace(self, class_weight=copy(given), factors=factors)

    def combine(self, indices: Ints, weights: Floats, left_out: Exclusion | None = None) -> Floats:
        votes = vote_shares(self.codes[indices], weights, len(self.classes))
        if self.class_weight is None:
            return votes
        weighted = votes * (1 / self._sizes(left_out) if self.factors is None else self.factors)
        # Where every voter's class has weight 0, the plain votes are all there is.
        return shares(np.where(weighted.any(axis=1, keepdims=True), weighted, votes))

    def _sizes(self, left_out: Exclusion | None) -> Ints:
        """Of the classes, as a refit would count them."""
        n_classes, (rows, groups, own_groups) = len(self.classes), left_out or Exclusion()
        sizes = np.bincount(self.codes, minlength=n_classes)
        if rows is not None:
            sizes = sizes - (self.codes[rows, None] == np.arange(n_classes))
        elif groups is not None:
            shape = (groups.max() + 1, n_classes)
            by_group = csr_array((np.ones(len(groups)), (groups, self.codes)), shape)
            sizes = sizes - by_group[own_groups].toarray()
        return np.maximum(sizes, 1)

    def decode(self, outputs: Outputs) -> Array:
        return self.classes[np.argmax(outputs, axis=1)]

    def at(self, rows: Ints | slice) -> Array:
        return self.classes[self.codes[rows]]

    def with_classes(self, labels: Array) -> Self:
        unique_labels(self.classes, np.unique(labels))  # Refuses strings among numbers.
        classes = np.union1d(self.classes, labels)
        return type(self)(classes, np.searchsorted(classes, self.classes)[self.codes])

    def extended(self, y: ArrayLike, n_rows: int) -> Self:
        labels = checked_labels(y, n_rows)
        known = self.with_classes(labels)
        added = np.searchsorted(known.classes, labels)
        return replace(known, codes=np.concatenate([known.codes, added]))

    def plain(self) -> State:
        return {"_targets": self.codes, "classes_": self.classes}


@dataclass(frozen=True)
class LabelColumns:
    """Several outputs, each with classes of its own."""

    columns: list[Labels]

    @property
    def classes(self) -> list[Array]:
        return [column.classes for column in self.columns]

    def combine(self, indices: Ints, weights: Floats, left_out: Exclusion | None = None) -> Outputs:
        return [column.combine(indices, weights, left_out) for column in self.columns]

    def decode(self, outputs: Outputs) -> Array:
        return np.column_stack(
            [c.decode(one) for c, one in zip(self.columns, outputs, strict=True)]
        )

    def at(self, rows: Ints | slice) -> Array:
        return np.stack([column.at(rows) for column in self.columns], axis=-1)

    def extended(self, y: ArrayLike, n_rows: int) -> Self:
        pairs = zip(self.columns, checked_labels(y, n_rows, several=True).T, strict=True)
        return replace(self, columns=[column.extended(one, n_rows) for column, one in pairs])

    def plain(self) -> State:
        codes = np.column_stack([column.codes for column in self.columns])
        return {"_targets": codes, "classes_": self.classes}


def label_targets(y: ArrayLike, n_rows: int, *, several: bool) -> Labels | LabelColumns:
    labels = checked_labels(y, n_rows, several=several)
    if labels.ndim == 1:
        return Labels(*encode(labels))
    return LabelColumns([Labels(*encode(column)) for column in labels.T])


def restored_targets(saved: State) -> Targets | None:
    """Take the targets out of an estimator's saved attributes."""
    if "_targets" not in saved:
        return None
    targets, classes = saved.pop("_targets"), saved.pop("classes_", None)
    saved.pop("_weighed", None)  # Older releases stored these, which follow from the rest.
    saved.pop("outputs_2d_", None)
    if isinstance(classes, list):
        return LabelColumns([Labels(*pair) for pair in zip(classes, targets.T, strict=True)])
    return Values(targets) if classes is None else Labels(classes, targets)
