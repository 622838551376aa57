"""The stored rows' targets and sample weights, and how those of a query's neighbours combine.

A `Targets` object never changes, so adding or dropping rows makes a new one. Adding a row takes
amortised constant time.
"""

from collections.abc import Hashable, Iterable, Sequence
from copy import copy, deepcopy
from typing import Protocol, Self, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import unique_labels

from nnklearn._data.targets import checked_labels, checked_values, encode
from nnklearn._estimators.votes import Outputs, Votes, tally, tally_classes, weighted_sums
from nnklearn._nnk.copies import Shares, padded
from nnklearn._search.selection import Exclusion, neighbor_matrix
from nnklearn._util.checks import check_number
from nnklearn._util.growing import Growing
from nnklearn._util.saved_forms import register_form
from nnklearn._util.saving import State
from nnklearn._util.types import Array, Floats, Ints

T = TypeVar("T")
Classes: TypeAlias = Array | list[Array]  # With several outputs, an array for each.
ByLabel: TypeAlias = dict[Hashable, float]
ClassWeight: TypeAlias = ByLabel | list[ByLabel] | str | None


class Targets(Protocol):
    classes: Classes | None

    @property
    def row_weights(self) -> Floats | None: ...

    def combine(
        self, indices: Ints, weights: Floats, left_out: Exclusion | None = None, threads: int = 1
    ) -> Outputs:
        """Return each query's weighted mean or vote.

        `left_out` names the rows that a refit for each query would lack.
        """

    def pool(self, shares: Shares, left_out: Exclusion | None = None) -> Outputs:
        """Do as `combine` does, with weights that whole sets of identical rows share."""

    def decode(self, outputs: Outputs) -> Array:
        """Turn the result of a vote into predictions."""

    def at(self, rows: Ints | slice) -> Array:
        """Return the y of those rows."""

    def sort_keys(self, rows: Ints) -> list[Array]:
        """Return keys for `np.lexsort` that differ between any rows whose votes can differ."""

    def extended(self, y: ArrayLike, n_rows: int, row_weights: Floats | None) -> Self: ...

    def without(self, rows: Ints) -> Self: ...

    def weighted(self, given: ClassWeight) -> Self:
        """Return the targets under this `class_weight`."""
        return self


def _scaled(weights: Floats, factors: Floats) -> Floats:
    """Multiply the weights by the factors. A query whose factors are all 0 keeps its weights."""
    largest = np.max(factors, axis=1, keepdims=True, where=weights != 0, initial=0)
    with np.errstate(all="ignore"):
        return np.where((largest > 0) & (weights != 0), weights * (factors / largest), weights)


def _class_totals(codes: Ints, weights: Floats | None, n_classes: int) -> Floats:
    """Return each class's total weight, as three partial sums that are free of rounding.

    Each weight is cut into three parts of at most 18 significant bits. Their sums are exact while
    the rows times the ratio of the extreme weights stay below 2³⁵, so no order of the rows changes
    them, and adding rows later gives what a refit would.
    """
    totals = np.zeros((3, n_classes))
    if weights is None:
        totals[0] = np.bincount(codes, minlength=n_classes)
        return totals
    bits = np.ascontiguousarray(weights, np.float64).view(np.uint64)
    high, upper = ((bits >> np.uint64(cut) << np.uint64(cut)).view(np.float64) for cut in (35, 17))
    for total, part in zip(totals, (high, upper - high, weights - upper), strict=True):
        total += np.bincount(codes, part, n_classes)
    return totals


class _RowTargets(Targets):
    """Holds an entry for each row, and perhaps a sample weight."""

    def __init__(self, entries: Array, row_weights: Floats | None = None) -> None:
        self._entries = Growing(entries)
        self._weights = None if row_weights is None else Growing(row_weights)

    @property
    def row_weights(self) -> Floats | None:
        return None if self._weights is None else self._weights.array

    def sort_keys(self, rows: Ints) -> list[Array]:
        keys = list(self._entries.array[rows].reshape(len(rows), -1).T)
        return keys if self.row_weights is None else [*keys, self.row_weights[rows]]

    def _appended(self, entries: Array, row_weights: Floats | None) -> Self:
        grown, weights = copy(self), self._weights
        if row_weights is not None or weights is not None:
            weights = weights or Growing(np.ones(len(self._entries.array)))
            weights = weights.extended(
                np.ones(len(entries)) if row_weights is None else row_weights
            )
        vars(grown).update(_entries=self._entries.extended(entries), _weights=weights)
        return grown

    def _weights_without(self, rows: Ints) -> Floats | None:
        return None if self.row_weights is None else np.delete(self.row_weights, rows)

    def _relative_weights(self) -> Floats:
        weights = self.row_weights
        return np.ones(len(self._entries.array)) if weights is None else weights / weights.max()

    def _with_row_weights(self, indices: Ints, weights: Floats) -> Floats:
        return weights if self._weights is None else _scaled(weights, self._weights.array[indices])


class Values(_RowTargets):
    """The targets of a regression, with one output or several."""

    classes = None

    @property
    def values(self) -> Floats:
        return self._entries.array

    def combine(
        self, indices: Ints, weights: Floats, left_out: Exclusion | None = None, threads: int = 1
    ) -> Floats:
        weights = self._with_row_weights(indices, weights)
        return (weighted_sums(indices, weights, self.values).T / weights.sum(axis=1)).T

    def pool(self, shares: Shares, left_out: Exclusion | None = None) -> Floats:
        def lines() -> Floats:
            ones = np.ones(len(self.values))
            return np.column_stack([ones, self.values]) * self._relative_weights()[:, None]

        sums = shares.sums(self.values, lines)
        return (sums[:, 1:] / sums[:, :1]).reshape(-1, *self.values.shape[1:])

    def decode(self, outputs: Outputs) -> Array:
        return np.asarray(outputs)

    def at(self, rows: Ints | slice) -> Array:
        return self.values[rows]

    def extended(self, y: ArrayLike, n_rows: int, row_weights: Floats | None) -> Self:
        values = checked_values(y, n_rows)
        if values.shape[1:] != self.values.shape[1:]:
            raise ValueError(
                f"y has shape {values.shape}, but the fitted y had shape {self.values.shape}. "
                "Their numbers of outputs must agree."
            )
        return self._appended(values, row_weights)

    def without(self, rows: Ints) -> Self:
        return type(self)(np.delete(self.values, rows, axis=0), self._weights_without(rows))


class Labels(_RowTargets):
    """The targets of a classification with one output.

    A row's entry never changes, even when a new class is sorted in before its own. `_places` turns
    an entry into the place of its class in `classes`. A class lasts as long as it has a row, or for
    ever if it is among the `declared`.
    """

    classes: Array

    def __init__(
        self,
        classes: Array,
        codes: Ints,
        row_weights: Floats | None = None,
        declared: Array | None = None,
    ) -> None:
        super().__init__(codes, row_weights)
        self.classes, self._places = classes, np.arange(len(classes))
        self.declared = classes[:0] if declared is None else declared
        self._sizes = _class_totals(codes, row_weights, len(classes))
        self.class_weight: ClassWeight = None
        # There is one for each class, if `class_weight` is a dict.
        self.factors: Floats | None = None

    def codes(self, rows: Ints | slice = slice(None)) -> Ints:
        """Return the places in `classes` of those rows' labels."""
        return self._places[self._entries.array[rows]]

    def sort_keys(self, rows: Ints) -> list[Array]:
        # The entries would not do, since they follow the order in which the classes came.
        return [self.codes(rows), *super().sort_keys(rows)[1:]]

    def _changed(self, **attributes: object) -> Self:
        other = copy(self)
        vars(other).update(attributes)
        return other

    def weighted(self, given: ClassWeight) -> Self:
        """Apply a `class_weight`. A dict's factors are kept, since checking it is slow."""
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
        return self._changed(class_weight=deepcopy(given), factors=factors)

    def combine(
        self, indices: Ints, weights: Floats, left_out: Exclusion | None = None, threads: int = 1
    ) -> Votes:
        weights = self._with_row_weights(indices, weights)
        if self.class_weight is not None:
            weights = self._with_class_weights(self.codes(indices), weights, left_out)
        return tally(indices, weights, self._entries.array, self._places, threads)

    def pool(self, shares: Shares, left_out: Exclusion | None = None) -> Votes:
        entries, n_classes = self._entries.array, len(self.classes)

        def lines() -> csr_array:
            return neighbor_matrix(self._relative_weights()[:, None], entries[:, None], n_classes)

        entries_found, weights = padded(shares.sums(entries, lines))
        codes = self._places[entries_found]
        if self.class_weight is not None:
            weights = self._with_class_weights(codes, weights, left_out)
        return tally_classes(codes, weights, n_classes)

    def _with_class_weights(
        self, codes: Ints, weights: Floats, left_out: Exclusion | None
    ) -> Floats:
        if self.factors is not None:
            return _scaled(weights, self.factors[codes])
        return _scaled(weights, 1 / self._class_sizes(codes, left_out or Exclusion()))

    def _class_sizes(self, codes: Ints, left_out: Exclusion) -> Floats:
        """Return the total weight of each voter's class, as a refit would count it."""
        rows, groups, own_groups = left_out
        sizes = self._sizes[:, codes].sum(axis=0)
        if rows is None and groups is None:
            return sizes
        each = np.ones(len(self._entries.array)) if self.row_weights is None else self.row_weights
        if rows is not None:
            sizes -= (codes == self.codes(rows)[:, None]) * each[rows, None]
        elif groups is not None and own_groups is not None:
            shape = (max(groups.max(), own_groups.max()) + 1, len(self.classes))
            by_group = csr_array((each, (groups, self.codes())), shape)
            lacking = by_group[np.repeat(own_groups, codes.shape[1]), codes.ravel()]
            sizes -= np.reshape(lacking, codes.shape)
        # The voter itself is always left, whatever the rounding.
        return np.maximum(sizes, each.min())

    def decode(self, outputs: Outputs) -> Array:
        assert isinstance(outputs, Votes)
        return self.classes[outputs.classes[:, 0]]

    def at(self, rows: Ints | slice) -> Array:
        return self.classes[self.codes(rows)]

    def with_classes(self, labels: Array) -> Self:
        unique_labels(self.classes, np.unique(labels))  # This refuses strings among numbers.
        classes = np.union1d(self.classes, labels)
        moved, sizes = np.searchsorted(classes, self.classes), np.zeros((3, len(classes)))
        sizes[:, moved] = self._sizes
        return self._changed(
            classes=classes,
            class_weight=None,
            factors=None,
            _places=np.append(moved[self._places], np.delete(np.arange(len(classes)), moved)),
            _sizes=sizes,
        )

    def declaring(self, classes: ArrayLike) -> Self:
        labels = checked_labels(classes, name="classes")
        known = self.with_classes(labels)  # This is a new object, so it may be changed.
        known.declared = np.union1d(self.declared, labels)
        return known

    def extended(self, y: ArrayLike, n_rows: int, row_weights: Floats | None) -> Self:
        labels = checked_labels(y, n_rows)
        known = self.with_classes(labels)
        return known._with_rows(np.searchsorted(known.classes, labels), row_weights)  # noqa: SLF001

    def _with_rows(self, codes: Ints, row_weights: Floats | None) -> Self:
        sizes = self._sizes + _class_totals(codes, row_weights, len(self.classes))
        grown = self._appended(np.argsort(self._places)[codes], row_weights)
        vars(grown).update(_sizes=sizes)
        return grown

    def without(self, rows: Ints) -> Self:
        codes = np.delete(self.codes(), rows)
        kept = np.isin(self.classes, self.declared)
        kept[codes] = True
        places = np.cumsum(kept) - 1
        return type(self)(
            self.classes[kept], places[codes], self._weights_without(rows), self.declared
        )


class LabelColumns(Targets):
    """The targets of a classification with several outputs, each with classes of its own."""

    def __init__(self, columns: list[Labels]) -> None:
        self.columns, self.classes = columns, [column.classes for column in columns]

    @property
    def row_weights(self) -> Floats | None:
        return self.columns[0].row_weights

    def _paired(self, each: Sequence[T], name: str) -> Iterable[tuple[Labels, T]]:
        if len(each) != len(self.columns):
            raise ValueError(f"{name} has {len(each)} outputs, but y had {len(self.columns)}.")
        return zip(self.columns, each, strict=True)

    def weighted(self, given: ClassWeight) -> Self:
        each: Sequence[ClassWeight] = (
            given if isinstance(given, list) else [given] * len(self.columns)
        )
        return type(self)(
            [column.weighted(weight) for column, weight in self._paired(each, "class_weight")]
        )

    def combine(
        self, indices: Ints, weights: Floats, left_out: Exclusion | None = None, threads: int = 1
    ) -> list[Votes]:
        return [column.combine(indices, weights, left_out, threads) for column in self.columns]

    def pool(self, shares: Shares, left_out: Exclusion | None = None) -> list[Votes]:
        return [column.pool(shares, left_out) for column in self.columns]

    def decode(self, outputs: Outputs) -> Array:
        assert isinstance(outputs, list)
        return np.column_stack(
            [column.decode(votes) for column, votes in self._paired(outputs, "The vote")]
        )

    def at(self, rows: Ints | slice) -> Array:
        return np.stack([column.at(rows) for column in self.columns], axis=-1)

    def sort_keys(self, rows: Ints) -> list[Array]:
        return [key for column in self.columns for key in column.sort_keys(rows)]

    def declaring(self, classes: ArrayLike) -> Self:
        pairs = self._paired(cast(Sequence[ArrayLike], classes), "classes")
        return type(self)([column.declaring(labels) for column, labels in pairs])

    def extended(self, y: ArrayLike, n_rows: int, row_weights: Floats | None) -> Self:
        by_output = checked_labels(y, n_rows, several=True).reshape(n_rows, -1).T
        pairs = self._paired(list(by_output), "y")
        return type(self)(
            [column.extended(labels, n_rows, row_weights) for column, labels in pairs]
        )

    def without(self, rows: Ints) -> Self:
        return type(self)([column.without(rows) for column in self.columns])


def label_targets(y: ArrayLike, n_rows: int, row_weights: Floats | None) -> Labels | LabelColumns:
    labels = checked_labels(y, n_rows, several=True)
    if labels.ndim == 1:
        return Labels(*encode(labels), row_weights)
    return LabelColumns([Labels(*encode(column), row_weights) for column in labels.T])


def label_columns(targets: Targets) -> list[Labels]:
    """Return the labels of each output, or an empty list if the targets are values."""
    if isinstance(targets, LabelColumns):
        return targets.columns
    return [targets] if isinstance(targets, Labels) else []


def classes_of(targets: Targets | None) -> Classes:
    """Return a fitted classifier's `classes_`."""
    assert targets is not None
    assert targets.classes is not None
    return targets.classes


def _values_parts(targets: Values) -> State:
    return {"values": targets.values, "weights": targets.row_weights}


def _labels_parts(targets: Labels) -> State:
    return {
        "classes": targets.classes,
        "codes": targets.codes(),
        "weights": targets.row_weights,
        "declared": targets.declared,
    }


def _read_labels(classes: Array, codes: Ints, weights: Floats | None, declared: Array) -> Labels:
    return Labels(classes, codes, weights, declared)


register_form(Values, "values", _values_parts, lambda values, weights: Values(values, weights))
register_form(Labels, "labels", _labels_parts, _read_labels)
register_form(
    LabelColumns,
    "label columns",
    lambda targets: {"outputs": targets.columns},
    lambda outputs: LabelColumns(outputs),
)
