"""What Auto's column models say of each row's class, when they have not learned from that row.

`fitting` holds out only as many rows as Auto needs to set its blend. The audit of labels needs a
score for every row, and needs no metric, which takes most of a fit's time.
"""

from itertools import islice

import numpy as np

from nnklearn._data.folds import folds_of
from nnklearn._data.frames import Schema
from nnklearn._data.rows import Table
from nnklearn._learn.base import given_rows
from nnklearn._learn.embedding.column_model import EmbeddingLearner, spaces_to_try
from nnklearn._learn.fitting import ColumnLearner, Fold
from nnklearn._learn.model import mapped
from nnklearn._learn.table.column_model import MOST_COLUMNS, TableLearner
from nnklearn._learn.training import Training
from nnklearn._learn.workers import Workers
from nnklearn._util.blas import ONE_BLAS_THREAD
from nnklearn._util.types import Floats, Ints

# A fold learns from at most so many rows. Three folds are enough for a larger or a wide table.
_MANY_ROWS = 20_000


def _learners(training: Training, folds: list[Fold]) -> list[ColumnLearner]:
    """Return both kinds of learner, less one that has no column to read or too many to pay."""
    learners: list[ColumnLearner] = []
    if len(training.sizes) <= MOST_COLUMNS and (training.kinds != "vector").any():
        learners.append(TableLearner(training, [fold.train for fold in folds], False, 0))
    if not learners or (training.kinds != "date").any():
        # The votes already know the rows as they are, so no second space is worth its time.
        spaces = islice(spaces_to_try(training, 0), 1)
        learners.append(EmbeddingLearner(training, *folds[0], False, spaces))
    return learners


def out_of_fold_logits(
    schema: Schema, codes: Table, labels: Ints, groups: Ints | None, threads: int
) -> Floats:
    """Return the logits of each row under models that have seen neither its group nor its copies.

    `labels` count from 0 with none left out. The result has the shape (rows, classes, opinions).
    The opinions are the parts of Auto's scores, which the caller is left to blend: the curves and
    the trees of the table's model, and the discriminant and the cosine of the embedding's.
    """
    rng = np.random.default_rng(0)
    rows, classes, _ = given_rows(codes, labels, None, groups, classifies=True)
    training = Training.of(schema, codes, rows, classes, rng)
    is_large = len(labels) > _MANY_ROWS or codes.shape[1] > MOST_COLUMNS
    fold_of_row = folds_of(training.units, labels, 3 if is_large else 5, rng)
    prior = training.prior[:, None]
    if not fold_of_row.any():  # All the rows are one unit, so none can be held out.
        return np.tile(prior, (len(labels), 1, 1))
    shuffled, own = training.rows, fold_of_row[training.rows]
    folds = [
        Fold(shuffled[own != number][:_MANY_ROWS], shuffled[own == number][: _MANY_ROWS // 4])
        for number in np.unique(own)
    ]

    def held_out_scores(job: tuple[int, int], workers: Workers) -> None:
        kind, number = job
        learner, asked = learners[kind], np.flatnonzero(fold_of_row == number)
        if (model := learner.scorer(*folds[number], number, workers)) is not None:
            scores[asked, :, kind] = mapped(model.parts, learner.inputs, asked, workers)

    with ONE_BLAS_THREAD:
        learners = _learners(training, folds)
        scores = np.zeros((len(labels), len(prior), len(learners), 2))
        Workers(threads).each(held_out_scores, np.ndindex(len(learners), len(folds)))
    return prior + scores.reshape(len(labels), len(prior), -1)
