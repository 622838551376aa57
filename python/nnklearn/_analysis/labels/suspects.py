"""The verdict on which targets are wrong, and the ranking of all the rows by suspicion."""

from __future__ import annotations

from dataclasses import field

import numpy as np

from nnklearn._analysis.labels.auditing import FEWEST_JUDGED, Audit
from nnklearn._util.records import brief, record
from nnklearn._util.types import Array, Floats, Ints, Mask

_UNDECIDED = (
    "These data cannot tell wrong targets from outcomes that are partly chance, so some may be "
    "wrong that are not listed. Look at the first rows of `suspects.ranking`."
)


@record
class Suspects:
    """The rows whose target is more likely wrong than right, and a ranking of all the rows.

    Attributes
    ----------
    indices : ndarray of shape (m,)
        The verdict, most suspect first. It is empty unless the data show that targets are wrong.
    mask : ndarray of bool of shape (n_rows,)
        True for those rows, so `X[~mask]` leaves them out.
    ranking : ndarray of shape (n_rows,)
        All the rows, most suspect first. It begins with `indices`.
    note : str
        Empty, unless the data cannot tell chance from error, which it then says.
    labels, suggested : ndarray of shape (m,) or (m, n_outputs)
        The targets that they have, and those that their neighbours give them.
    scores : ndarray of shape (m,)
        Their `label_scores`.
    confidence : ndarray of shape (m,)
        The suggested label's share of the weight. For values, the same as `probabilities`.
    probabilities : ndarray of shape (m,)
        The chance that each is wrong.
    n_wrong : int
        An estimate of how many of all rows are wrong, including those that cannot be picked out.
        It counts only what the data show, so it is 0 where they cannot tell.
    unjudged : ndarray, or a list of them for several outputs
        The classes that are too small or too scattered to judge. Of their rows, only one whose
        label is alone among many identical rows is listed.
    task : {"classification", "regression"}
        Whether the targets were judged as classes or as values.
    """

    indices: Ints
    mask: Mask = field(default_factory=lambda: np.zeros(0, bool))
    ranking: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    note: str = ""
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
    given, scores, wrong, listed, suggested, confidence, doubt = (
        np.column_stack(columns) for columns in list(zip(*outputs, strict=True))[:-2]
    )
    unjudged = [output.unjudged for output in outputs]
    chances, scores = 1 - np.prod(1 - wrong, axis=1), scores.min(axis=1)
    confidence = np.max(confidence * listed, axis=1)
    mask = np.asarray(listed.any(axis=1))
    ranking = np.lexsort((scores, -doubt.max(axis=1), ~mask))
    rows, shape = ranking[: mask.sum()], slice(None) if len(outputs) > 1 else 0
    return Suspects(
        indices=rows,
        mask=mask,
        ranking=ranking,
        note=_UNDECIDED * any(output.is_undecided for output in outputs),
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
