"""What the functions of `audit` share: the choice of metric, and the verdict on each output."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from nnklearn._analysis.labels.influence import Influence, influence_of
from nnklearn._analysis.labels.label_noise import MOST_RIVALS, judge_labels
from nnklearn._analysis.labels.value_noise import fit_values, judge_values
from nnklearn._analysis.votes import (
    NeighborVotes,
    Search,
    as_groups,
    indicators,
    learned_votes,
    votes_among,
)
from nnklearn._data.equal_rows import first_equal_rows, row_keys, shuffled_by_value
from nnklearn._data.folds import renumbered, units_of
from nnklearn._data.frames import ColumnKinds, Reading, Schema, is_raw
from nnklearn._data.remote import RemoteRows
from nnklearn._data.rows import gathered, is_sparse
from nnklearn._data.targets import checked_values, complete_array, group_codes, task_of
from nnklearn._estimators.targets import ClassWeight, Labels, label_columns, label_targets
from nnklearn._learn.out_of_fold import out_of_fold_logits
from nnklearn._search.index import Index, RowsLike, rows_of
from nnklearn._util.checks import check_choice, thread_count
from nnklearn._util.types import Array, Floats, Ints, Mask

# A class needs this many rows, or groups, to show what is usual for it.
FEWEST_JUDGED = 5
# In a table of more rows than this, models join the votes only for the sake of a rare class, which
# has under this share of the largest one's rows: 50 neighbours cannot tell a rate of 2% from 6%.
_MANY_ROWS, _RARE_RATIO = 20_000, 0.25
_FEWEST_MODELLED = 25  # Models need two classes of so many rows.
_MOST_COORDINATES = 4096  # Wider rows are judged by their votes alone.
# Among equal rows that otherwise agree, a label is lone on so few rows and so small a share.
_MOST_LONE, _LONE_SHARE = 3, 0.01


class Findings(NamedTuple):
    """What the audit found in one output. All but the last two fields have an entry a row."""

    given: Array
    scores: Floats
    wrong: Floats  # The chance that the target is wrong.
    listed: Mask
    suggested: Array
    confidence: Floats
    doubt: Floats  # This ranks the rows, from 0 to 1.
    unjudged: Array  # The classes that could not be judged.
    is_undecided: bool  # The data cannot tell chance from error.


def read_targets(y: ArrayLike, task: str) -> tuple[Array, str]:
    """Return the targets and the task, with "auto" settled.

    Values may be text, like "$1,234.50".
    """
    targets, task = complete_array(y, "y", "target"), task_of(y) if task == "auto" else task
    is_text = task == "regression" and targets.dtype.kind in "OU"
    return checked_values(targets, None) if is_text else targets, task


def coded_targets(y: Array, task: str, n_rows: int) -> Array:
    """Check the targets, and return a column for each output: its values, or its classes' codes."""
    if task == "regression":
        return checked_values(y, n_rows).reshape(n_rows, -1)
    outputs = label_columns(label_targets(y, n_rows, None))
    return np.column_stack([labels.codes() for labels in outputs])


def _lone_labels(sets: Ints, codes: Ints) -> tuple[Mask, Ints]:
    """Find the rows whose label is all but alone among equal rows, and the others' label.

    None is lone where equal rows disagree in other ways too, since their labels are then chance.
    """
    counts = (indicators(sets).T @ indicators(codes)).tocsr()
    sizes, own = np.bincount(sets)[sets], counts[sets, codes]
    usual = np.asarray(counts.argmax(axis=1)).ravel()[sets]
    is_lone = (own <= _MOST_LONE) & (own <= _LONE_SHARE * sizes)
    is_lone &= counts[sets, usual] >= (1 - 3 * _LONE_SHARE) * sizes
    return is_lone & (2 * is_lone.sum() > np.sum(codes != usual)), usual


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
        searched: Callable[[], NeighborVotes] | None = None,
    ) -> None:
        """`searched` gives the votes among the rows as they are, if those were searched already."""
        check_choice(task, "task", ["auto", "classification", "regression"])
        if not isinstance(learn_metric, bool | np.bool_ | None):
            raise ValueError(f"learn_metric must be None, True or False, not {learn_metric!r}.")
        setting, self._search = search.setting, search
        # A user's searcher, kernel or bandwidth refers to the rows as they were given.
        may_learn = search.candidates is None and bool(setting.entry.metric)
        may_learn &= isinstance(setting.bandwidth, str)
        self._reading = X if isinstance(X, Reading) else None
        if self._reading is None and is_raw(X, columns) and setting.kernel != "precomputed":
            self._reading = Reading.of(X, columns, to_one_unit=may_learn)
        rows = rows_of(X, "X") if self._reading is None else self._reading.rows
        codes, n_rows = rows if self._reading is None else self._reading.codes, rows.shape[0]
        self._is_table = self._reading is not None and self._reading.scaling.factors is not None
        is_local = not isinstance(rows, RemoteRows) and setting.kernel != "precomputed"
        may_learn &= is_local and not is_sparse(rows)
        self._modelled_rows = rows if may_learn and learn_metric is not False else None
        given = group_codes(groups, n_rows)
        self._set_targets(*read_targets(y, task), n_rows, class_weight)
        learns = learn_metric
        if learns is None:
            learns = self._is_table or (may_learn and not self.labels)
        if learns and setting.kernel == "precomputed":
            raise ValueError(
                "learn_metric=True needs the rows themselves, but X is a precomputed kernel."
            )

        self._codes = codes if is_local and search.candidates is None else None
        self._sets = np.arange(n_rows)  # Equal rows share a number here.
        if self._codes is not None:
            self._sets = renumbered(first_equal_rows(codes, threads=thread_count(search.n_jobs)))
        has_repeats = self._sets.max() < n_rows - 1
        self._units = np.arange(n_rows) if given is None else given
        # Copies must not vouch for each other, and a metric's folds must not follow the row order.
        if has_repeats or (learns and given is None and self._codes is not None):
            self._units = units_of(codes, self._targets, given)
        self._groups = as_groups(self._units)

        if learns:
            # A metric for values is learned from their ranks, which no wild value can bend.
            targets = self._targets if self.labels else stats.rankdata(self._targets, axis=0)
            table = rows if self._reading is None else self._reading.parsed()
            self._votes = learned_votes(table, targets, self.task, self._units, search)
        elif searched and self._groups is None and not has_repeats:
            self._votes = searched()
        else:
            self._votes = votes_among(X if isinstance(X, Index) else rows, self._groups, search)

    def _set_targets(self, y: Array, task: str, n_rows: int, class_weight: ClassWeight) -> None:
        self.task, self.labels = task, list[Labels]()
        if task == "regression":
            if class_weight is not None:
                raise ValueError(
                    "class_weight applies to classes, but y was read as values. If it holds "
                    "classes, pass task='classification'."
                )
            self._targets: Array = checked_values(y, n_rows).reshape(n_rows, -1)
            return
        self.labels = label_columns(label_targets(y, n_rows, None).weighted(class_weight))
        self._targets = np.column_stack([output.codes() for output in self.labels])

    @cached_property
    def _tie_ranks(self) -> Ints:
        """Rank the rows at random but not by position, to choose among rows of equal votes."""
        targets = row_keys(self._targets)
        keys = 0 * targets if self._codes is None else row_keys(self._codes)
        return np.argsort(shuffled_by_value(keys, targets))

    def _modelled(self, labels: Ints) -> Floats | None:
        """Return the rows' logits out of fold, or None where models do not suit the rows."""
        rows, sizes = self._modelled_rows, np.bincount(labels)
        if rows is None or rows.shape[1] > _MOST_COORDINATES or len(sizes) > MOST_RIVALS:
            return None
        sizes = sizes[sizes >= _FEWEST_MODELLED]
        if len(sizes) < 2 or (len(labels) > _MANY_ROWS and min(sizes) >= _RARE_RATIO * max(sizes)):
            return None
        if self._reading is None:
            schema, codes = Schema.of_numbers(range(rows.shape[1])), gathered(rows)
        else:
            schema, codes = self._reading.schema, self._reading.codes
        threads = thread_count(self._search.n_jobs)
        return out_of_fold_logits(schema, codes, labels, self._groups, threads)

    def _units_by_class(self, codes: Ints) -> Ints:
        """Count, for each class, the groups that hold any of its rows, or else its rows."""
        if self._groups is None:
            return np.bincount(codes)
        return np.bincount((indicators(self._groups).T @ indicators(codes)).tocsr().indices)

    def scores(self) -> Floats:
        if not self.labels:
            fits = (fit_values(self._votes.average, column) for column in self._targets.T)
            return np.min([fit.tail for fit in fits], axis=0)
        rows = np.arange(len(self._targets))
        own_shares = [self._votes.shares(output)[rows, output.codes()] for output in self.labels]
        return np.min(own_shares, axis=0)

    def _on_labels(self, labels: Labels) -> Findings:
        # The chances come from the plain votes, and only what is shown follows `class_weight`.
        shares, codes = self._votes.shares(labels.weighted(None)), labels.codes()
        weighted = shares if labels.class_weight is None else self._votes.shares(labels)
        too_small = self._units_by_class(codes) < FEWEST_JUDGED
        verdict = judge_labels(shares, self._modelled(codes), codes, too_small, self._tie_ranks)
        wrong, suggested, doubt, unjudged, is_undecided = verdict
        listed = wrong > 0.5
        lone, usual = _lone_labels(self._sets, codes)
        suggested[lone], listed[lone], wrong[lone] = usual[lone], True, np.maximum(wrong[lone], 0.5)
        rows = np.arange(len(codes))
        scores, confidence = weighted[rows, codes], weighted[rows, suggested]
        listed, classes = listed & (confidence > scores), labels.classes
        by_row = classes[codes], scores, wrong, listed, classes[suggested], confidence, doubt
        return Findings(*by_row, classes[unjudged], is_undecided)

    def _on_values(self, values: Floats) -> Findings:
        fit = fit_values(self._votes.average, values)
        wrong, doubt, is_undecided = judge_values(fit)
        by_row = values, fit.tail, wrong, wrong > 0.5, fit.expected, wrong, doubt
        return Findings(*by_row, np.zeros(0), is_undecided)

    def findings(self) -> list[Findings]:
        if not self.labels:
            return [self._on_values(column) for column in self._targets.T]
        return [self._on_labels(labels) for labels in self.labels]

    def influence(self) -> Influence:
        slacks = np.zeros(len(self.labels)) if self.labels else stats.iqr(self._targets, axis=0)
        return influence_of(self._votes, self._targets, slacks)
