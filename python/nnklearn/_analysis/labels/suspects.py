"""The list of rows whose target is probably wrong."""

from __future__ import annotations

from dataclasses import field

import numpy as np

from nnklearn._analysis.labels.auditing import FEWEST_JUDGED, Audit
from nnklearn._util.records import brief, record
from nnklearn._util.types import Array, Floats, Ints


@record
class Suspects:
    """The rows whose target is probably wrong, most suspect first.

    Attributes
    ----------
    indices : ndarray of shape (m,)
        The rows.
    labels, suggested : ndarray of shape (m,) or (m, n_outputs)
        The targets that they have, and those that their neighbours give them.
    scores : ndarray of shape (m,)
        Their `label_scores`, ascending.
    confidence : ndarray of shape (m,)
        The suggested label's share of the weight. For values, the same as `probabilities`.
    probabilities : ndarray of shape (m,)
        The chance that each is wrong. A rare class's list goes on below 0.5, while that is expected
        to raise its F1.
    n_wrong : int
        An estimate of how many of all rows are wrong, including those that cannot be picked out.
    unjudged : ndarray, or a list of them for several outputs
        The classes that are too small or too scattered to judge. Of their rows, only one whose
        label is alone among many identical rows is listed.
    task : {"classification", "regression"}
        Whether the targets were judged as classes or as values.
    """

    indices: Ints
    labels: Array
    suggested: Array
    scores: Floats
    confidence: Floats
    probabilities: Floats = field(default_factory=lambda: np.zeros(0))
    n_wrong: int = 0
    unjudged: Array | list[Array] = field(default_factory=list)
    task: str = ""


def suspects_of(audit: Audit) -> Suspects:
    outputs = audit.findings()
    given, scores, wrong, listed, suggested, confidence = (
        np.column_stack(columns) for columns in list(zip(*outputs, strict=True))[:-1]
    )
    unjudged = [output.unjudged for output in outputs]
    chances, scores = 1 - np.prod(1 - wrong, axis=1), scores.min(axis=1)
    confidence = np.max(confidence * listed, axis=1)
    order = np.lexsort((-chances, scores))
    rows, shape = order[np.sum(listed[order], axis=1) > 0], slice(None) if len(outputs) > 1 else 0
    return Suspects(
        indices=rows,
        labels=given[rows, shape],
        suggested=np.where(listed, suggested, given)[rows, shape],
        scores=scores[rows],
        confidence=confidence[rows],
        probabilities=chances[rows],
        n_wrong=max(round(chances.sum()), len(rows)),
        unjudged=unjudged[shape],
        task=audit.task,
    )


def unjudged_note(found: Suspects) -> str:
    several = isinstance(found.unjudged, list)
    named = [
        brief(classes) + f" of output {place}" * several
        for place, classes in enumerate(found.unjudged if several else [found.unjudged])
        if len(classes)
    ]
    return bool(named) * (
        f"The classes {', '.join(named)} are too small (under {FEWEST_JUDGED} rows or groups) or "
        "too scattered to judge."
    )
