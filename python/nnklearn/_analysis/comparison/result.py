"""What `benchmark` found, and the table and sentences that show it."""

from __future__ import annotations

import textwrap

from nnklearn._util.records import record
from nnklearn._util.types import Floats, Ints

_WIDTH = 96
_LEVEL = 1.1  # Times that differ by less than this factor are called the same.


def _seconds(value: float) -> str:
    if value < 0.0009995:
        return f"{1e6 * value:.3g} µs"
    if value < 0.9995:
        return f"{1000 * value:.3g} ms"
    return f"{value:.3g} s" if value < 999.5 else f"{value:,.0f} s"


def _speed(theirs: float, ours: float) -> str:
    ratio = max(theirs, ours) / min(theirs, ours)
    if ratio < _LEVEL:
        return "the same"
    return f"{ratio:,.{int(ratio < 10)}f}× {'faster' if ours < theirs else 'slower'}"


@record
class Benchmark:
    """The times and scores that `benchmark` measured. Printing it shows them as a table.

    The arrays have one entry for each estimator, in the order of `names`.

    Attributes
    ----------
    names : tuple of str
        The estimators: scikit-learn's kNN, nnklearn's kNN and, if there were targets, NNK.
    fit_seconds, predict_seconds : ndarray of shape (n_estimators,)
        The time to fit one fold's training rows, and to predict its held-out rows. Without targets,
        to predict is to find the neighbours.
    n_predicted : ndarray of shape (n_estimators,)
        How many held-out rows each estimator predicted. If that is fewer than `n_held_out`, the
        estimator ran out of time. Its `predict_seconds` is then an estimate, and its score is from
        those rows alone.
    n_held_out : int
        The number of held-out rows in all the folds together.
    same_neighbors : float
        The share of the compared queries for which the two libraries found the same neighbours.
        Rows that are equally far from the query count as the same.
    scoring : {"accuracy", "R²"} or None
        What the scores are. It is None if there were no targets, and so are the next four.
    scores : ndarray of shape (n_estimators,), or None
        The scores on the held-out rows. Higher is better.
    intervals : ndarray of shape (n_estimators, 2), or None
        Their 95% confidence intervals.
    gain : float or None
        NNK's score minus kNN's, on the same rows. A negative gain means that NNK did worse.
    gain_interval : ndarray of shape (2,), or None
        Its 95% confidence interval. It is narrower than the scores' own intervals suggest, since
        the two estimators mostly get the same rows wrong.
    algorithm : str
        The algorithm that was fastest for scikit-learn, and that was therefore timed.
    notes : tuple of str
        Paragraphs that say how the data was read, sampled and split, and how the estimators ran.
    """

    names: tuple[str, ...]
    fit_seconds: Floats
    predict_seconds: Floats
    n_predicted: Ints
    n_held_out: int
    same_neighbors: float
    scoring: str | None = None
    scores: Floats | None = None
    intervals: Floats | None = None
    gain: float | None = None
    gain_interval: Floats | None = None
    algorithm: str
    notes: tuple[str, ...]

    def _table(self) -> list[str]:
        totals = self.fit_seconds + self.predict_seconds
        signs = ["≈ " * int(count < self.n_held_out) for count in self.n_predicted]
        times = [sign + _seconds(t) for sign, t in zip(signs, self.predict_seconds, strict=True)]
        same = "yes" if self.same_neighbors == 1 else f"{min(self.same_neighbors, 0.999):.1%}"
        columns = [
            ["", *self.names],
            ["fit", *map(_seconds, self.fit_seconds)],
            ["predict" if self.scoring else "search", *times],
            ["in all", "", *(_speed(totals[0], total) for total in totals[1:])],
            ["same neighbours", "", same, ""][: len(totals) + 1],
        ]
        if self.scores is not None and self.intervals is not None:
            cells = [
                f"{sign}{score:.3f} ({low:.3f} to {high:.3f})"
                for sign, score, (low, high) in zip(signs, self.scores, self.intervals, strict=True)
            ]
            columns.append([f"{self.scoring} (95% interval)", *cells])
        widths = [max(map(len, column)) for column in columns]
        return [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
            for name, *cells in zip(*columns, strict=True)
        ]

    def _verdict(self) -> list[str]:
        if self.gain is None or self.gain_interval is None:
            return []
        low, high = self.gain_interval
        verdict = "Neither NNK nor kNN is clearly better"
        if low > 0 or high < 0:
            verdict = f"NNK is {'better' if low > 0 else 'worse'} than kNN"
        change = f"{self.gain:+.3f} ({low:+.3f} to {high:+.3f})"
        return [f"{verdict} here. NNK changes the {self.scoring} by {change}."]

    def __repr__(self) -> str:
        paragraphs = [*self._verdict(), *self.notes]
        filled = (textwrap.fill(text, _WIDTH, break_on_hyphens=False) for text in paragraphs)
        return "\n\n".join(["\n".join(self._table()), *filled])
