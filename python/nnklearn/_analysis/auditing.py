"""What the functions of `audit` share: the choice of metric, and the verdict on each output."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, stats

from nnklearn._analysis.label_noise import judge_labels
from nnklearn._analysis.value_noise import judge_values
from nnklearn._analysis.votes import Search, Votes, indicators, learned_votes, votes_among
from nnklearn._data.frames import Scaling, is_raw, share_a_unit
from nnklearn._data.remote import RemoteRows
from nnklearn._data.rows import Csr, is_sparse
from nnklearn._data.targets import (
    checked_values,
    complete_array,
    group_codes,
    task_of,
)
from nnklearn._estimators.targets import ClassWeight, Labels, label_columns, label_targets
from nnklearn._search.index import Index, RowsLike, rows_of
from nnklearn._util.checks import check_choice
from nnklearn._util.types import Array, Floats, Ints, Mask

# A class needs this many rows, or groups, to show what is usual for it.
FEWEST_JUDGED = 5


class Findings(NamedTuple):
    """On one output, for each row."""

    given: Array
    scores: Floats
    wrong: Floats  # The chance that the target is.
    listed: Mask
    suggested: Array
    confidence: Floats
    unjudged: Array  # Classes, not rows.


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
        rows: RowsLike
        if is_raw(X):
            scaling, rows = Scaling.of(X, None)
            self._table: RowsLike = X
            n_rows = scaling.schema.n_rows
            raw = scaling.factors is not None or (
                may_learn and not share_a_unit(rows_of(rows, "X"))
            )
        else:
            self._table = rows_of(X, "X")
            n_rows, raw, rows = self._table.shape[0], False, self._table
            may_learn &= not (is_sparse(self._table) or isinstance(self._table, RemoteRows))
        self._groups = group_codes(groups, n_rows)
        self._set_targets(complete_array(y, "y", "target"), n_rows, task, class_weight)

        learns = learn_metric
        if learn_metric is None:
            learns = raw or (may_learn and not self.labels)
        if learns and setting.kernel == "precomputed":
            raise ValueError("A metric cannot be learned from a precomputed kernel.")
        if learns:
            self.votes = self._learned(search)
        else:
            self.votes = votes_among(X if isinstance(X, Index) else rows, self._groups, search)

    def _set_targets(self, y: Array, n_rows: int, task: str, class_weight: ClassWeight) -> None:
        self.labels: list[Labels] = []
        if task == "regression" or (task == "auto" and task_of(y) == "regression"):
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
