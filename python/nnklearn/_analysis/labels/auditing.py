"""What the functions of `audit` share: the choice of metric, and the verdict on each output."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, stats

from nnklearn._analysis.labels.label_models import (
    FEWEST_ROWS,
    against_the_rest,
    judge_class,
    rare_classes,
)
from nnklearn._analysis.labels.label_noise import Verdict, judge_labels
from nnklearn._analysis.labels.value_noise import judge_values
from nnklearn._analysis.votes import (
    Search,
    as_groups,
    indicators,
    learned_votes,
    votes_among,
    votes_of,
)
from nnklearn._data.equal_rows import first_equal_rows
from nnklearn._data.folds import renumbered, units_of
from nnklearn._data.frames import ColumnKinds, Reading, Schema, is_raw
from nnklearn._data.remote import RemoteRows
from nnklearn._data.rows import Csr, gathered, is_sparse
from nnklearn._data.targets import checked_values, complete_array, group_codes, task_of
from nnklearn._estimators.targets import ClassWeight, Labels, label_columns, label_targets
from nnklearn._learn.out_of_fold import out_of_fold_logits
from nnklearn._search.index import Index, RowsLike, rows_of
from nnklearn._util.checks import check_choice, thread_count
from nnklearn._util.types import Array, Floats, Ints, Mask

# A class needs this many rows, or groups, to show what is usual for it.
FEWEST_JUDGED = 5
# Models judge every class of a table that has no more rows and classes than these.
_FEW_ROWS, _FEW_CLASSES = 20_000, 4
_MOST_COORDINATES = 4096  # Wider rows are judged by their votes alone.
# Among identical rows that otherwise agree, a label is lone on so few rows and so small a share.
_MOST_LONE, _LONE_SHARE = 3, 0.01


class Findings(NamedTuple):
    """On one output, for each row."""

    given: Array
    scores: Floats
    wrong: Floats  # The chance that the target is.
    listed: Mask
    suggested: Array
    confidence: Floats
    unjudged: Array  # Classes, not rows.


def read_targets(y: Any, task: str) -> tuple[Array, str]:
    """With the task settled. Values may be written as text, such as "$1,234.50"."""
    targets, task = complete_array(y, "y", "target"), task_of(y) if task == "auto" else task
    is_text = task == "regression" and targets.dtype.kind in "OU"
    return checked_values(targets, None) if is_text else targets, task


def _lone_labels(cells: Ints, codes: Ints) -> tuple[Mask, Ints]:
    """The rows whose label is all but alone among identical rows, and what those others have."""
    counts = (indicators(cells).T @ indicators(codes)).tocsr()
    sizes, own = np.bincount(cells)[cells], counts[cells, codes]
    usual = np.asarray(counts.argmax(axis=1)).ravel()[cells]
    is_lone = (own <= _MOST_LONE) & (own <= _LONE_SHARE * sizes)
    return is_lone & (counts[cells, usual] >= (1 - 3 * _LONE_SHARE) * sizes), usual


class Audit:
    """The checked arguments, and every row's votes."""

    def __init__(
        self,
        X: RowsLike | Reading,
        y: ArrayLike,
        search: Search,
        groups: ArrayLike | None = None,
        class_weight: ClassWeight = None,
        task: str = "auto",
        learn_metric: bool | None = None,
        columns: ColumnKinds = None,
        weights: Callable[[], Csr] | None = None,
    ) -> None:
        """`weights` gives those of the rows as they are, if they have been searched already."""
        check_choice(task, "task", ["auto", "classification", "regression"])
        if not isinstance(learn_metric, bool | np.bool_ | None):
            raise ValueError(f"learn_metric must be None, True or False, not {learn_metric!r}.")
        setting, self._search = search.setting, search
        # These options speak of the rows as given.
        may_learn = search.candidates is None and bool(setting.entry.metric)
        may_learn &= isinstance(setting.bandwidth, str)
        self._reading = X if isinstance(X, Reading) else None
        if self._reading is None and is_raw(X, columns) and setting.kernel != "precomputed":
            self._reading = Reading.of(X, columns, to_one_unit=may_learn)
        rows = codes = rows_of(X, "X") if self._reading is None else self._reading.rows
        is_scaled = self._reading is not None and self._reading.scaling.factors is not None
        self._is_table = is_scaled
        is_local = not isinstance(rows, RemoteRows) and setting.kernel != "precomputed"
        may_learn &= is_local and not is_sparse(rows)
        self._rows, n_rows = (
            rows if may_learn and learn_metric is not False else None,
            rows.shape[0],
        )
        given = group_codes(groups, n_rows)
        self._set_targets(*read_targets(y, task), n_rows, class_weight)

        self._cells, self._units = np.arange(n_rows), np.arange(n_rows) if given is None else given
        if is_local and search.candidates is None:  # Copies must not vouch for each other.
            codes = rows if self._reading is None else self._reading.codes
            self._cells = renumbered(first_equal_rows(codes))
            if self._cells.max() < n_rows - 1:
                self._units = units_of(codes, self._targets, given)
        self._groups = as_groups(self._units)

        learns = (
            is_scaled or (may_learn and not self.labels) if learn_metric is None else learn_metric
        )
        if learns and setting.kernel == "precomputed":
            raise ValueError("A metric cannot be learned from a precomputed kernel.")
        if learns:
            # No wild value can bend the ranks.
            targets = self._targets if self.labels else stats.rankdata(self._targets, axis=0)
            table = rows if self._reading is None else self._reading.tidy()
            self.votes = learned_votes(table, targets, self.task, self._units, search)
        elif weights and self._groups is None and self._cells.max() == n_rows - 1:
            self.votes = votes_of(weights())
        else:
            self.votes = votes_among(X if isinstance(X, Index) else rows, self._groups, search)

    def _set_targets(self, y: Array, task: str, n_rows: int, class_weight: ClassWeight) -> None:
        self.task, self.labels = task, list[Labels]()
        if task == "regression":
            if class_weight is not None:
                raise ValueError("class_weight is for classes, but y was taken for values.")
            self._targets: Array = checked_values(y, n_rows).reshape(n_rows, -1)
            return
        self.labels = label_columns(label_targets(y, n_rows, None).weighted(class_weight))
        self._targets = np.column_stack([one.codes() for one in self.labels])

    def _modelled(self, labels: Ints) -> Floats | None:
        """Return the rows' logits out of fold, or None where models do not suit the rows."""
        if self._rows is None or self._rows.shape[1] > _MOST_COORDINATES:
            return None
        if self._reading is None:
            schema, codes = Schema.of_numbers(range(self._rows.shape[1])), gathered(self._rows)
        else:
            schema, codes = self._reading.schema, self._reading.codes
        threads = thread_count(self._search.n_jobs)
        return out_of_fold_logits(schema, codes, labels, self._groups, threads)

    def _with_models(self, verdict: Verdict, shares: Csr, codes: Ints) -> Verdict:
        """Models judge a rare class alone, and a small table's other classes beside the votes."""
        wrong, suggested, listed, unjudged = verdict
        sizes, rare = np.bincount(self._by_unit(codes).indices), rare_classes(codes)
        is_small = self._is_table and len(codes) <= _FEW_ROWS and 1 < len(sizes) <= _FEW_CLASSES
        is_large = np.bincount(codes) >= FEWEST_ROWS
        chosen = np.flatnonzero(is_large) if is_small and not len(rare) else rare
        chosen = chosen[sizes[chosen] >= FEWEST_JUDGED]
        # The models tell the chosen classes from each other, and from all the rest as one class.
        merged = np.where(np.isin(codes, chosen), np.searchsorted(chosen, codes), len(chosen))
        if not len(chosen) or (logits := self._modelled(merged)) is None:
            return verdict
        for place, label in enumerate(chosen):
            own, votes = codes == label, shares[:, [label]].toarray()[:, 0]
            found = judge_class(against_the_rest(logits, place), votes, own, self._units)
            if found is None:
                continue
            if label in rare:
                listed &= (suggested != label) | (found.chances > 0.5)
                wrong[own], listed[own] = found.wrong[own], found.listed[own]
                suggested[own & (suggested == label)] = sizes.argmax()
                unjudged[[label, sizes.argmax()]] = False
            elif not unjudged[label]:
                listed |= found.wrong > 0.5
                np.maximum(wrong, found.wrong, out=wrong)
        return verdict

    def _by_unit(self, codes: Ints) -> Csr:
        """How many rows of each class each unit holds."""
        return (indicators(self._left_out).T @ indicators(codes)).tocsr()

    @property
    def _left_out(self) -> Ints:
        """What is left out with each row."""
        return np.arange(len(self._cells)) if self._groups is None else self._groups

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
            units, counts = self._left_out, self._by_unit(labels.codes())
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
        too_small = np.bincount(self._by_unit(codes).indices) < FEWEST_JUDGED
        verdict = self._with_models(judge_labels(shares, codes, too_small), shares, codes)
        (wrong, suggested, listed, unjudged), (lone, usual) = (
            verdict,
            _lone_labels(self._cells, codes),
        )
        suggested[lone], listed[lone], wrong[lone] = usual[lone], True, np.maximum(wrong[lone], 0.5)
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
