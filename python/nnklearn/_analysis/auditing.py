"""What the functions of `audit` share: the choice of metric, and the verdict on each output."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, stats

from nnklearn._analysis.label_noise import judge_labels
from nnklearn._analysis.value_noise import judge_values
from nnklearn._analysis.votes import Search, Votes, indicators, learned_votes, votes_among
from nnklearn._data.columns import column_names
from nnklearn._data.remote import RemoteRows
from nnklearn._data.rows import Csr, is_sparse
from nnklearn._data.targets import (
    checked_values,
    complete_array,
    group_codes,
)
from nnklearn._estimators.targets import ClassWeight, Labels, label_columns, label_targets
from nnklearn._learn.columns import Column, Kind, read_columns
from nnklearn._search.index import Index, RowsLike, rows_of
from nnklearn._util.checks import check_choice
from nnklearn._util.types import Array, Floats, Ints, Mask

# A class needs this many rows, or groups, to show what is usual for it.
FEWEST_JUDGED = 5
_FEW_CLASSES = 20
# Columns whose ranges differ by more than this are not in one unit, as pixels or features are.
_SAME_UNIT = 10


class Findings(NamedTuple):
    """On one output, for each row."""

    given: Array
    scores: Floats
    wrong: Floats  # The chance that the target is.
    listed: Mask
    suggested: Array
    confidence: Floats
    unjudged: Array  # Classes, not rows.


def _are_values(values: Array) -> bool:
    """Fractions; or whole numbers that leave gaps, and most of which occur once or twice."""
    if values.dtype.kind not in "iuf" or not np.isfinite(values).all():
        return False
    distinct, counts = np.unique(values, return_counts=True)
    if np.any(distinct % 1):
        return True
    many = len(distinct) > _FEW_CLASSES
    return bool(many and np.median(counts) <= 2 and np.ptp(1.0 * distinct) > len(distinct))


def _are_numbers(columns: Sequence[Column]) -> bool:
    return all(one.kind == Kind.NUMBER and not np.isnan(one.values).any() for one in columns)


def _share_a_unit(columns: Sequence[Column]) -> bool:
    ranges = [span for one in columns if (span := np.ptp(one.values)) > 0] or [1]
    return bool(max(ranges) <= _SAME_UNIT * np.quantile(ranges, 0.25, method="lower"))


class Audit:
    """The checked arguments, and every row's votes."""

    def __init__(
        self,
        X: RowsLike,
        y: ArrayLike,
        groups: ArrayLike | None,
        class_weight: ClassWeight,
        task: str,
        learn_metric: bool | None,
        search: Search,
    ) -> None:
        check_choice(task, "task", ["auto", "classification", "regression"])
        if not isinstance(learn_metric, bool | np.bool_ | None):
            raise ValueError(f"learn_metric must be None, True or False, not {learn_metric!r}.")
        setting, candidates, *_ = search
        # These options speak of the rows as given.
        may_learn = candidates is None and bool(setting.entry.metric)
        may_learn &= isinstance(setting.bandwidth, str)
        if column_names(X):
            columns = read_columns(X)
            self._table: RowsLike = X
            n_rows = len(columns[0].values)
            is_raw = not _are_numbers(columns) or (may_learn and not _share_a_unit(columns))
        else:
            self._table = rows_of(X, "X")
            n_rows, is_raw = self._table.shape[0], False
            may_learn &= not (is_sparse(self._table) or isinstance(self._table, RemoteRows))
        self._groups = group_codes(groups, n_rows)
        self._set_targets(complete_array(y, "y", "target"), n_rows, task, class_weight)

        learns = learn_metric
        if learn_metric is None:
            learns = is_raw or (may_learn and not self.labels)
        if learns and setting.kernel == "precomputed":
            raise ValueError("A metric cannot be learned from a precomputed kernel.")
        if learns:
            self.votes = self._learned(search)
        else:
            self.votes = votes_among(
                X if isinstance(X, Index) else self._table, self._groups, search
            )

    def _set_targets(self, y: Array, n_rows: int, task: str, class_weight: ClassWeight) -> None:
        self.labels: list[Labels] = []
        if task == "regression" or (task == "auto" and _are_values(y)):
            if class_weight is not None:
                raise ValueError("class_weight is for classes, but y was taken for values.")
            self._targets: Array = checked_values(y, n_rows).reshape(n_rows, -1)
            return
        self.labels = label_columns(label_targets(y, n_rows, None).weighted(class_weight))
        self._targets = np.column_stack([one.codes() for one in self.labels])

    def _learned(self, search: Search) -> Votes:
        if self.labels:
            return learned_votes(self._table, self._targets, "classification", self._groups, search)
        ranks = stats.rankdata(self._targets, axis=0)  # No wild value can bend these.
        return learned_votes(self._table, ranks, "regression", self._groups, search)

    def _by_unit(self, labels: Labels) -> tuple[Ints, Csr]:
        """What is left out with each row, and how many rows of each class that holds."""
        units = np.arange(len(labels.codes())) if self._groups is None else self._groups
        return units, (indicators(units).T @ indicators(labels.codes())).tocsr()

    def _shares(self, labels: Labels) -> Csr:
        shares = sparse.csr_array(self.votes.average(indicators(labels.codes())))
        shares.data[shares.data < 1e-15] = 0  # What is left of a subtracted vote.
        shares.eliminate_zeros()
        return shares

    def _weighted(self, shares: Csr, labels: Labels) -> Csr:
        """Under `class_weight`, with class sizes as a refit without the row would count them."""
        votes = shares.tocoo(copy=True)
        if labels.factors is not None:
            factors = labels.factors[votes.col]
        elif labels.class_weight is not None:
            units, counts = self._by_unit(labels)
            factors = 1 / (counts.sum(axis=0)[votes.col] - counts[units[votes.row], votes.col])
        else:
            factors = np.ones(votes.nnz)
        # Where every voter's class has weight 0, the plain votes are all there is.
        votes.data *= np.where(np.bincount(votes.row, factors)[votes.row] > 0, factors, 1)
        votes.data /= np.bincount(votes.row, votes.data)[votes.row]
        return votes.tocsr()

    def scores(self) -> Floats:
        rows = np.arange(len(self._targets))
        if not self.labels:
            return np.min([one.scores for one in self.findings()], axis=0)
        shares = (self._weighted(self._shares(one), one) for one in self.labels)
        pairs = zip(shares, self.labels, strict=True)
        return np.min([votes[rows, labels.codes()] for votes, labels in pairs], axis=0)

    def _on_labels(self, labels: Labels) -> Findings:
        shares, codes = self._shares(labels), labels.codes()
        too_small = np.bincount(self._by_unit(labels)[1].indices) < FEWEST_JUDGED
        wrong, suggested, listed, unjudged = judge_labels(shares, codes, too_small)
        weighted, rows = self._weighted(shares, labels), np.arange(len(codes))
        scores, confidence = weighted[rows, codes], weighted[rows, suggested]
        listed, classes = listed & (confidence > scores), labels.classes
        return Findings(
            classes[codes], scores, wrong, listed, classes[suggested], confidence, classes[unjudged]
        )

    def _on_values(self, values: Floats) -> Findings:
        expected, tail, wrong = judge_values(self.votes.average, values)
        return Findings(values, tail, wrong, wrong > 0.5, expected, wrong, np.zeros(0))

    def findings(self) -> list[Findings]:
        if not self.labels:
            return [self._on_values(column) for column in self._targets.T]
        return [self._on_labels(labels) for labels in self.labels]

    def agreement(self, rows: Ints, others: Ints) -> Floats:
        """For pairs of rows, the share of outputs with one label, or with values that are close."""
        total = np.zeros(len(rows))
        for column in self._targets.T:
            total += np.abs(column[rows] - column[others]) <= (
                0 if self.labels else stats.iqr(column)
            )
        return total / self._targets.shape[1]
