"""What an Auto estimator has learned, and the arithmetic of its answers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from nnklearn._data.rows import Table
from nnklearn._learn.blend import Blend
from nnklearn._learn.coverage.limits import Limits
from nnklearn._learn.coverage.spread import Forecast, noise_of
from nnklearn._learn.embedding.column_model import EmbeddingModel
from nnklearn._learn.neighbors import Near
from nnklearn._learn.table.column_model import TableModel
from nnklearn._learn.training import MOST_TARGETS, OutputLayout
from nnklearn._learn.workers import Workers
from nnklearn._util.pieces import pieces
from nnklearn._util.saved_forms import saved_as
from nnklearn._util.types import Array, Floats, Ints

ColumnModel: TypeAlias = TableModel | EmbeddingModel

USUAL_SHARE = 0.99  # For this share of the rows, the distance from the others counts as usual.
_NO_VOTE = 1e-3  # The odds of a class that came after `fit`, where none of its rows is near.


def adjusts_rows(columns: ColumnModel, outputs: OutputLayout) -> bool:
    """Tell whether a row's vote is set against its own scores, and not against the prior.

    Own scores cost memory for each row and class. An embedding's would also go stale, since its
    class means change when rows are added.
    """
    few = isinstance(columns, TableModel) and len(outputs.owners) <= MOST_TARGETS
    return few or not outputs.classifies


def mapped(
    function: Callable[[Floats], Array],
    inputs: Callable[[Ints], Floats],
    rows: Ints,
    workers: Workers,
) -> Array:
    """Apply a function to a column model's inputs for those rows, a piece at a time."""
    first = function(read := inputs(rows[:1] if len(rows) else np.zeros(1, np.int64)))
    out = np.empty((len(rows), *first.shape[1:]), first.dtype)

    def fill(piece: slice, workers: Workers) -> None:
        workers.tick()
        out[piece] = function(inputs(rows[piece]))

    workers.each(fill, pieces(len(rows), 32 * (read.size + first.size)) if len(rows) else ())
    return out


class Answer(NamedTuple):
    """The parts of the predictions for a piece of the queries, each as (queries, scores)."""

    near: Near
    scores: Floats
    observed: Floats
    expected: Floats
    # This is 1 for a query among the rows. For a farther one, it is its distance over the usual
    # distance.
    doubt: Floats


@saved_as("model", "columns", "outputs", "prior", "blend", "usual_distance", "limits", "bounded")
@dataclass(frozen=True)
class Model:
    columns: ColumnModel
    outputs: OutputLayout
    prior: Floats  # It is −∞ for a class that a table's scores do not know.
    blend: Blend
    usual_distance: float
    limits: Limits
    bounded: bool  # Whether values are kept within the bounds of the stored targets.

    def expected(self, parts: Floats) -> Floats:
        """Return the values or probabilities that the columns alone give."""
        scores = self.blend.scores(self.outputs, parts)
        return self.outputs.softmax(self.prior + scores) if self.outputs.classifies else scores

    def answer(
        self,
        near: Near,
        parts: Floats,
        observed: Floats,
        of_points: Array,
        excess: Floats | float = 0.0,
    ) -> Answer:
        """Gather a prediction's parts.

        `of_points` is what the columns expect of each point. If it is empty, the prior is expected.
        """
        expected = near.mean(of_points) if len(of_points) else np.exp(self.prior) + 0 * observed
        doubt = np.maximum(near.distance[:, None] / self.usual_distance, 1 + excess)
        return Answer(near, self.blend.scores(self.outputs, parts), observed, expected, doubt)

    def trust(self, answer: Answer) -> Floats:
        """Return the factor that draws a far query's logits to the prior. It is 1 for values."""
        return answer.doubt ** (-2.0 if self.outputs.classifies else 0)

    def terms(self, answer: Answer) -> tuple[Floats, Floats, Floats]:
        """Return what the prior, the columns and the rows add to the values or logits."""
        outputs, blend, trust = self.outputs, self.blend, self.trust(answer)
        prior = self.prior * (1 + trust * blend.tilt[outputs.owners])
        columns = trust * answer.scores
        rows = trust * (blend.vote(outputs, answer.observed) - blend.vote(outputs, answer.expected))
        if (new := np.isinf(self.prior)).any():
            # The columns say nothing of a later class, so its odds are those of its rows' votes.
            logits, votes = prior + columns + rows, answer.observed[:, new]
            others = np.nan_to_num(outputs.within(np.logaddexp, logits), neginf=0)
            prior[:, new] = others[:, new] + np.log(_NO_VOTE)
            rows[:, new] = np.log1p(votes / _NO_VOTE) - np.log1p(-votes / (1 + _NO_VOTE))
        return prior, columns, rows

    def totals(self, answer: Answer) -> Floats:
        prior, columns, rows = self.terms(answer)
        return prior + columns + rows

    def forecast(self, answer: Answer, moments: list[Floats], of_points: Array) -> Forecast:
        """Gather what the limits need. `moments` are the points' means and variances of values."""
        near, noise = answer.near, answer.doubt[:, :0]
        if not self.outputs.classifies:
            noise = noise_of(near, moments[0], moments[1], of_points)
        return Forecast(self.totals(answer), noise, near.distance, answer.doubt)


def counted(model: Model, codes: Table, targets: Array, weights: Floats) -> Model:
    """Count rows into an embedding's class means and prior. Negative weights take rows out."""
    if not (isinstance(model.columns, EmbeddingModel) and model.outputs.classifies):
        return model
    columns = model.columns.counted(codes, model.outputs.numeric(targets), weights)
    return replace(model, columns=columns, prior=model.outputs.prior(columns.masses))


def with_classes(model: Model, places: list[Ints], n_classes: Ints) -> Model:
    """Return the model under other classes.

    For each output, `places` gives each old class's place among the new ones, or −1 if it is gone.
    """
    outputs, kept = replace(model.outputs, n_classes=n_classes), np.concatenate(places) >= 0
    new = np.concatenate(
        [own + output.start for own, output in zip(places, outputs.slices, strict=True)]
    )
    shape = len(kept), len(outputs.owners)
    moved = sparse.csr_array((np.ones(kept.sum()), (np.flatnonzero(kept), new[kept])), shape)
    columns, prior = model.columns.with_scores(moved), np.full(shape[1], -np.inf)
    prior[new[kept]] = model.prior[kept]
    if isinstance(columns, EmbeddingModel):
        prior = outputs.prior(columns.masses)
    limits = model.limits.changed(lambda held: held.with_classes(places))
    return replace(model, columns=columns, outputs=outputs, prior=prior, limits=limits)
