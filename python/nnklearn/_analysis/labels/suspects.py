"""The verdict on which targets are wrong, and the ranking of all the rows by suspicion."""

from __future__ import annotations

from dataclasses import field

import numpy as np

from nnklearn._analysis.labels.auditing import FEWEST_JUDGED, Audit
from nnklearn._util.records import brief, described, record
from nnklearn._util.types import Array, Floats, Ints, Mask

_UNDECIDED = (
    "These data cannot tell wrong targets from outcomes that are partly chance, so some may be "
    "wrong that are not listed. Look at the first rows of `suspects.ranking`."
)


@record
class Suspects:
    """The rows whose target is more likely wrong than right, and a ranking of all the rows.

    In the shapes below, m is the number of rows that are listed as wrong.

    Attributes
    ----------
    indices : ndarray of shape (m,)
        The positions of the listed rows, with the most suspect first. No row is listed unless the
        data show that some targets are wrong.
    mask : ndarray of bool of shape (n_rows,)
        True for the listed rows, so `X[~mask]` leaves them out.
    ranking : ndarray of shape (n_rows,)
        The positions of all the rows, with the most suspect first. It begins with `indices`.
    note : str
        A sentence that says so if the data cannot tell errors from chance. Otherwise it is empty.
    labels, suggested : ndarray of shape (m,) or (m, n_outputs)
        The targets that the listed rows have, and the targets that their neighbours suggest.
    scores : ndarray of shape (m,)
        The listed rows' `label_scores`.
    confidence : ndarray of shape (m,)
        The suggested label's share of the neighbours' weight. For values, it equals
        `probabilities`.
    probabilities : ndarray of shape (m,)
        The probability that each listed row's target is wrong.
    n_wrong : int
        An estimate of how many targets are wrong in all, including those that cannot be picked out.
        It counts only what the data show, so it is 0 where they cannot tell errors from chance.
    unjudged : ndarray, or a list of them for several outputs
        The classes that are too small or too scattered to judge. A row of such a class is listed
        only if it has many identical rows and nearly all of those have one other label.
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

    def __repr__(self) -> str:
        """Show the counts and the positions, but none of the targets."""
        shown = "indices", "probabilities", "n_wrong", "task", *["note"] * bool(self.note)
        return described("Suspects", {name: getattr(self, name) for name in shown})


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


def unjudged_note(found: Suspects, *, names_classes: bool) -> str:
    """Return a sentence on the classes that could not be judged, or nothing if there are none."""
    several = isinstance(found.unjudged, list)
    by_output = found.unjudged if several else [found.unjudged]
    named = [
        brief(classes) + f" of output {place}" * several
        for place, classes in enumerate(by_output)
        if len(classes)
    ]
    subject = f"The classes {', '.join(named)}" if names_classes else "Some classes"
    return bool(named) * (
        f"{subject} are too small (under {FEWEST_JUDGED} rows or groups) or too scattered for "
        "their labels to be judged."
    )
