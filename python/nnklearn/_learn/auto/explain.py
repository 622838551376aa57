"""A prediction's own arithmetic, laid out by column and by training row."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import fields
from typing import NamedTuple

import numpy as np
import pandas as pd

from nnklearn import _core
from nnklearn._data.frames import Frame
from nnklearn._data.rows import Table, as_floats, is_sparse
from nnklearn._estimators.nnk.supervised import Explanation
from nnklearn._learn.model import Answer
from nnklearn._learn.neighbors import Near
from nnklearn._learn.rows import taken
from nnklearn._learn.trained import Trained
from nnklearn._util.checks import check_count
from nnklearn._util.records import Deferred, described, record
from nnklearn._util.saved_forms import plain, restored
from nnklearn._util.saving import State
from nnklearn._util.types import Array, Floats, Ints

Parts = Floats | list[Floats]


class Halves(NamedTuple):
    """One query's explanation of one number."""

    baseline: float
    by_column: Floats
    by_row: Floats
    subject: str

    def __repr__(self) -> str:
        return described("Halves", self._asdict())


def _of_output(parts: Parts, output: int) -> Floats:
    return parts[output] if isinstance(parts, list) else parts


def _taken(values: list[Array] | Table, rows: Ints) -> Iterable[Array]:
    """Return each column at those rows, from a list of columns or a table of numbers."""
    if isinstance(values, list):
        return [column[rows] for column in values]
    return values[rows].toarray().T if is_sparse(values) else np.asarray(values[rows]).T


@record
class AutoExplanation(Explanation):
    """An `Explanation` whose `baseline`, `by_column` and `by_row` sum to the prediction.

    For a classifier they have a last axis of classes, and sum to logits whose softmax is
    `probabilities`; with several outputs, each is a list of such arrays. For a regressor with
    several outputs, they have a last axis of outputs. Where a value stops at a bound of its target,
    `by_column` and `by_row` shrink by one factor.

    Attributes
    ----------
    baseline : ndarray of shape (m,)
        The prediction for a usual row. For a query that is far from every row, it moves toward the
        classes' overall shares.
    by_column : ndarray of shape (m, n_columns)
        How far each of the query's values moves the prediction from the baseline.
    by_row : ndarray of shape (m, k)
        What each row in `indices` adds: its weight, times what the columns miss of its own target.
        A row always counts for its own class, and against the others.
    copies : ndarray of shape (m, k)
        How many identical rows each listed row stands for. It has the weight of them all. A
        classifier lists one row for each label among them. A regressor lists just one, and `labels`
        then has their mean.
    column_names : list
    """

    baseline: Parts
    by_column: Deferred[Parts] = Deferred()
    by_row: Deferred[Parts] = Deferred()
    copies: Ints
    column_names: list[Hashable]
    _classes: list[Array]
    _values: Deferred[list[object] | None] = Deferred()

    def __getstate__(self) -> State:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def halves(self, query: int = 0, *, output: int = 0) -> Halves:
        """Return the baseline, the columns' parts and the rows' parts of one prediction.

        Parameters
        ----------
        query : int, default=0
            The position of the query among those that were explained.
        output : int, default=0
            Which output to take, if the model has several.

        Returns
        -------
        A named tuple of baseline, by_column, by_row and subject
            The subject says what they sum to: the value, or the log-odds of the predicted class
            against the next likeliest.
        """
        if check_count(query, "query", least=0) >= len(self.size):
            raise ValueError(f"query={query}, but only {len(self.size)} queries were explained.")
        n_outputs = self.predictions[0:1].size
        if check_count(output, "output", least=0) >= n_outputs:
            raise ValueError(f"output={output}, but the model has only {n_outputs} outputs.")
        every = self.baseline, self.by_column, self.by_row
        parts, subject = [_of_output(part, output)[query] for part in every], "prediction"
        if self.probabilities is not None:
            chances = _of_output(self.probabilities, output)
            order, classes = np.argsort(-chances[query], kind="stable"), self._classes[output]
            best, other = order[0], order[min(1, len(order) - 1)]
            parts = [part[..., best] - part[..., other] for part in parts]
            subject = f"log-odds of {classes[best]} against {classes[other]}"
        elif self.predictions.ndim > 1:
            parts = [part[..., output] for part in parts]
        return Halves(float(parts[0]), parts[1], parts[2][: self.size[query]], subject)

    def table(self, query: int = 0, *, output: int = 0) -> pd.DataFrame:
        """A query above the rows behind its prediction, in your own values.

        Parameters
        ----------
        query : int, default=0
            The position of the query among those that were explained.
        output : int, default=0
            Which output to take, if the model has several.

        Returns
        -------
        pandas.DataFrame
            Your columns, then "target" (for the query, its prediction), "weight", "by_row" as
            `halves` gives it, and "copies" if there are any. A name that is taken gets a "_".
        """
        by_row = self.halves(query, output=output).by_row
        if self._values is None:
            raise ValueError("This model does not hold its rows' own values. Fit it again.")
        queries, query_labels, rows, numbers = restored(self._values)
        listed = query, slice(len(by_row))
        others = _taken(rows, numbers.searchsorted(self.indices[listed]))
        columns = zip(self.column_names, _taken(queries, np.array([query])), others, strict=True)
        shown = {name: pd.Series([*own, *more]) for name, own, more in columns}
        targets = np.concatenate([self.predictions[query : query + 1], self.labels[listed]])
        added = {
            "target": targets.reshape(len(targets), -1)[:, output],
            "weight": np.append(np.nan, self.weights[listed]),
            "by_row": np.append(np.nan, by_row),
        }
        if self.copies[listed].max() > 1:
            added["copies"] = np.append(1, self.copies[listed])
        for name, column in added.items():
            while name in shown:
                name += "_"
            shown[name] = pd.Series(column)
        assert self.row_labels is not None
        first = "query" if query_labels is None else query_labels[query]
        labels = [first, *self.row_labels[listed]]
        return pd.DataFrame(shown).set_axis(pd.Index(labels, tupleize_cols=False))


class _Listed(NamedTuple):
    """The rows behind each query, heaviest first. A short list repeats its first, with weight 0."""

    rows: Ints
    weights: Floats
    distances: Floats
    copies: Ints


def _listed(trained: Trained, answer: Answer) -> _Listed:
    """List one row for each point that votes, or for each label among a point's rows."""
    near, points = answer.near, trained.indexed.points
    voters, places = np.unique(near.points, return_inverse=True)
    members = points.members[voters].tocoo()
    labels = trained.rows.targets[members.col][:, : None if trained.classes else 0]
    pairs = np.unique(np.c_[members.row, labels], axis=0, return_index=True, return_inverse=True)
    firsts, entries = pairs[1], pairs[2].ravel()
    owners, shares = members.row[firsts], np.bincount(entries, members.data)
    starts = owners.searchsorted(np.arange(len(voters) + 1))
    # Each candidate is spread over its entries, which then stand side by side for each query.
    queries, at = np.nonzero(near.weights)
    voter = places.reshape(near.points.shape)[queries, at]
    counts = np.diff(starts)[voter]
    entry = np.repeat(starts[voter] - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
    queries, at = queries.repeat(counts), at.repeat(counts)
    weights, rows = near.weights[queries, at] * shares[entry], members.col[firsts][entry]
    order = np.lexsort([rows, -weights, queries])
    size = np.bincount(queries)[:, None]
    _core.require_memory(64 * len(size) * int(size.max()))
    real = np.arange(size.max()) < size
    at_place = order[size.cumsum()[:, None] - size + np.arange(size.max()) * real]
    distances = np.where(real, near.distances[queries, at][at_place], np.inf)
    copies = np.bincount(entries)[entry][at_place] * real
    return _Listed(rows[at_place].astype(np.int64), weights[at_place] * real, distances, copies)


def _joined(answers: list[Answer]) -> Answer:
    nears, *rest = zip(*answers, strict=True)
    near = Near(*map(np.concatenate, zip(*nears, strict=True)))
    return Answer(near, *map(np.concatenate, rest))


def _by_column(trained: Trained, codes: Table, trust: Floats) -> Floats:
    schema, model, columns = trained.schema, trained.model, trained.columns
    shape = len(trust), len(schema.names), len(model.prior)
    _core.require_memory(8 * shape[0] * (shape[1] + 2 * len(columns.used)) * shape[2])
    found = columns.by_column(codes, trained.usual, model.blend.shares[model.outputs.owners])
    totals = np.zeros(shape)
    np.add.at(totals.swapaxes(0, 1), schema.sources[columns.used], found.swapaxes(0, 1) * trust)
    return totals


def _by_row(trained: Trained, answer: Answer, listed: _Listed, votes: Floats) -> Floats:
    """Split what the votes add among the rows.

    `votes` rises with V − E, which is a sum over the rows, so each row gets its share of that sum.
    """
    model, stored, points = trained.model, trained.indexed, trained.indexed.points
    outputs, at = model.outputs, points.of_row[listed.rows]
    _core.require_memory(32 * at.size * len(model.prior))
    own = points.numeric[listed.rows.ravel()] if outputs.classifies else points.means[at.ravel()]
    expected = stored.expected[at] if len(stored.expected) else answer.expected[:, None]
    missed = as_floats(own).reshape(*at.shape, -1) - expected
    # Where V and E are equal, the slope between them is that of the tangent.
    difference, step, vote = answer.observed - answer.expected, 1e-8, model.blend.vote
    tangent = (vote(outputs, answer.expected + step) - vote(outputs, answer.expected)) / step
    slopes = np.divide(
        votes, difference, out=model.trust(answer) * tangent, where=np.abs(difference) > step
    )
    return listed.weights[..., None] * missed * slopes[:, None]


def _kept(trained: Trained, baseline: Floats, totals: Floats) -> Floats:
    """Return the share of the way from the baseline to each value that its bounds leave of it.

    The columns' and the rows' parts all shrink by that factor. Its shape is (queries, 1, outputs).
    """
    whole = trained.model.outputs.best(totals) - trained.model.outputs.best(baseline)
    left = trained.best(totals) - trained.best(baseline)
    return np.divide(left, whole, out=np.ones_like(whole), where=whole != 0)[:, None]


def _own_values(
    trained: Trained, queries: Table | Frame, labels: Array | None, rows: Ints
) -> list[object] | None:
    """Return the user's own values of the queries and of the listed rows, ready to be pickled."""
    if trained.values is None:
        return None
    schema, stored, rows = trained.schema, trained.rows, np.unique(rows)
    tables = queries, taken(trained.values, rows)
    own, others = (schema.shown(table) if schema.fields else table for table in tables)
    numbers = stored.ledger.numbers[stored.used[rows]]
    return [plain(part, packed=True) for part in (own, labels, others, numbers)]


def explained(
    trained: Trained,
    queries: Table | Frame,
    query_labels: Array | None,
    codes: Table,
    answers: Iterable[Answer],
    offsets: Floats,
) -> AutoExplanation:
    model, stored, outputs = trained.model, trained.rows, trained.model.outputs
    answer = _joined(list(answers))
    listed, trust = _listed(trained, answer), model.trust(answer)
    prior, scores, votes = model.terms(answer)
    totals = prior + scores + votes + offsets
    baseline = prior + trust * trained.usual_scores + offsets

    def shaped(values: Floats) -> Parts:
        if outputs.classifies:
            each = [values[..., output] for output in outputs.slices]
            return each[0] if trained.flat else each
        return trained.decoded(values * outputs.scale)

    predictions, terms = trained.decoded(trained.best(totals)), dict[str, Floats]()
    if outputs.classifies:
        usual, kept = shaped(baseline), np.ones((len(totals), 1, 1))
        labels = trained.decoded(stored.targets[listed.rows])
        vote, absent = model.blend.vote, np.where(np.isinf(offsets), offsets, 0)
        cast = trust * (vote(outputs, answer.observed) - vote(outputs, 0 * votes))
        terms = {"prior": prior + absent, "votes": cast, "trend": scores + votes - cast}
        if (factors := np.nan_to_num(offsets, neginf=0)).any():
            terms["class_weight"] = np.broadcast_to(factors, totals.shape)
        each = [{name: term[:, span] for name, term in terms.items()} for span in outputs.slices]
        named: dict[str, Floats] | list[dict[str, Floats]] = each[0] if trained.flat else each
    else:
        points = trained.indexed.points
        means = points.members[points.of_row[listed.rows.ravel()]] @ stored.targets
        labels = trained.decoded(means.reshape(*listed.rows.shape, -1))
        cast = np.einsum("ik,ik...->i...", listed.weights, labels)
        named = {"votes": cast, "trend": predictions - cast}
        usual, kept = trained.decoded(trained.best(baseline)), _kept(trained, baseline, totals)
    places = stored.used[listed.rows]
    return AutoExplanation(
        predictions=predictions,
        probabilities=shaped(outputs.softmax(totals)) if outputs.classifies else None,
        indices=stored.ledger.numbers[places],
        weights=listed.weights,
        distances=listed.distances,
        labels=labels,
        size=np.count_nonzero(listed.weights, axis=1),
        residual=answer.near.residual,
        row_labels=stored.ledger.labels_or_numbers[places],
        terms=named,
        baseline=usual,
        by_column=lambda: shaped(_by_column(trained, codes, trust) * kept),
        by_row=lambda: shaped(_by_row(trained, answer, listed, votes) * kept),
        copies=listed.copies,
        column_names=list(trained.schema.names),
        _classes=trained.classes,
        _values=lambda: _own_values(trained, queries, query_labels, listed.rows),
    )
