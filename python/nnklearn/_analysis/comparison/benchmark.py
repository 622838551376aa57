"""The public function, which runs the estimators fold by fold and says what was done."""

from __future__ import annotations

import time
import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn import neighbors
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from threadpoolctl import threadpool_limits

from nnklearn._analysis.comparison.peer import Agreement, Choice, agreement, configured, fastest
from nnklearn._analysis.comparison.result import Benchmark
from nnklearn._analysis.comparison.sample import Sample, sample_of
from nnklearn._analysis.comparison.scores import interval, row_scores
from nnklearn._analysis.comparison.timing import Answers, run
from nnklearn._estimators.dropin.knn import KNeighborsClassifier, KNeighborsRegressor
from nnklearn._estimators.dropin.neighbors import NearestNeighbors
from nnklearn._estimators.nnk.supervised import NNKClassifier, NNKRegressor
from nnklearn._search.index import RowsLike
from nnklearn._util.checks import check_count, thread_count
from nnklearn._util.threads import safe_after_fork
from nnklearn._util.types import Floats, Ints, Seed

_NAMES = "scikit-learn kNN", "nnklearn kNN", "nnklearn NNK"
_CLASSES: dict[str | None, tuple[type[BaseEstimator], ...]] = {
    None: (neighbors.NearestNeighbors, NearestNeighbors),
    "classification": (neighbors.KNeighborsClassifier, KNeighborsClassifier, NNKClassifier),
    "regression": (neighbors.KNeighborsRegressor, KNeighborsRegressor, NNKRegressor),
}
_PREDICTING_SECONDS = 10.0  # Each estimator has this long for the held-out rows of all the folds.
_ALL_SECONDS = 50.0  # A further fold is run only if it is expected to end within this time.


class _Trial(NamedTuple):
    """One fold's results. The lists have an entry for each estimator."""

    n_fitted: int
    queries: Ints
    fit_seconds: list[float]
    answers: list[Answers]


def _trials(
    sample: Sample, folds: list[tuple[Ints, Ints]], k: int, threads: int, deadline: float
) -> tuple[list[_Trial], Choice, Agreement]:
    theirs, ours, *nnk = _CLASSES[sample.task]
    choice = fastest(theirs(n_neighbors=k), sample.fold(*folds[0], k), threads)
    models = [choice.model, ours(n_neighbors=k, n_jobs=threads)]
    models += [estimator(n_jobs=threads) for estimator in nnk]
    # If the steps so far were slow, the predictions get less time, but at least a quarter of it.
    left = np.clip(
        (deadline - time.perf_counter()) / 4, _PREDICTING_SECONDS / 4, _PREDICTING_SECONDS
    )
    trials, agreements, budget = [], [], left / len(folds)
    for training, queries in folds:
        start, fold = time.perf_counter(), sample.fold(training, queries, k)
        runs = [run(models[0], fold, budget, choice.first), run(models[1], fold, budget)]
        agreements.append(agreement(runs[0], runs[1], fold))
        # The two kNN models are let go before NNK makes its own copy of the rows.
        runs = [done._replace(model=None) for done in runs]
        runs += [run(model, fold, budget) for model in models[2:]]
        _, fit_seconds, answers = map(list, zip(*runs, strict=True))
        trials.append(_Trial(len(training), queries, fit_seconds, answers))
        if 2 * time.perf_counter() - start > deadline:
            break
    return trials, choice, Agreement(*np.sum(agreements, axis=0).tolist())


def _scored(result: Benchmark, sample: Sample, trials: list[_Trial]) -> Benchmark:
    """Add each estimator's score, and NNK's gain on the rows that it and kNN both predicted."""
    targets, task = sample.targets, sample.task
    if targets is None or task is None:
        return result

    def on_common_rows(*places: int) -> tuple[list[Floats], Ints]:
        counts = [min(len(trial.answers[at].outputs) for at in places) for trial in trials]
        pairs = list(zip(trials, counts, strict=True))
        rows = np.concatenate([trial.queries[:count] for trial, count in pairs])
        outputs = ([trial.answers[at].outputs[:count] for trial, count in pairs] for at in places)
        return [row_scores(targets[rows], np.concatenate(parts), task) for parts in outputs], rows

    is_rate, each = task == "classification", [on_common_rows(place) for place in range(3)]
    intervals = [interval(own, sample.units[rows], is_rate=is_rate) for (own,), rows in each]
    # Our kNN stands in for scikit-learn's if that one ran out of time and ours got further.
    (knn, nnk), rows = on_common_rows(int(result.n_predicted[:2].argmax()), 2)
    notes = []
    if result.n_predicted[0] < result.n_predicted[1]:
        (_, ours), _ = on_common_rows(0, 1)
        notes.append(f"On the rows that scikit-learn predicted, our kNN scores {ours.mean():.3f}.")
    if is_rate:
        commonest = np.unique(targets[rows], axis=0, return_counts=True)[1].max() / len(rows)
        notes.append(f"Always guessing the commonest class would score {commonest:.3f}.")
    return replace(
        result,
        scoring="accuracy" if is_rate else "R²",
        scores=np.array([own.mean() for (own,), _ in each]),
        intervals=np.minimum(intervals, 1),
        gain=float(np.mean(nnk - knn)),
        gain_interval=interval(nnk - knn, sample.units[rows]),
        notes=(" ".join(notes),) * bool(notes) + result.notes,
    )


def _notes_on_data(sample: Sample, trials: list[_Trial]) -> list[str]:
    (n_rows, width), n_sampled = sample.shape, len(sample.units)
    notes = [f"X has {n_rows:,} rows and {width:,} columns."]
    if n_sampled < n_rows:
        notes.append(f"To save time, every estimator got a random sample of {n_sampled:,} rows.")
    if sample.is_encoded:
        notes.append(
            f"Its columns were encoded as {sample.rows.shape[1]:,} scaled numbers, which every "
            "estimator was given. That step is not timed."
        )
    elif sample.has_mixed_units:
        notes.append("Its columns have very different ranges, so scaling them first may help.")
    if sample.task:
        notes.append(f"y was read as {'values' if sample.task == 'regression' else 'classes'}.")
    fitted = round(np.mean([trial.n_fitted for trial in trials]))
    asked = round(np.mean([len(trial.queries) for trial in trials]))
    several = f", and are the mean of {len(trials)} folds" * (len(trials) > 1)
    notes.append(f"The times are for {fitted:,} fitted rows and {asked:,} held-out rows{several}.")
    if sample.units.max() + 1 < n_sampled:
        notes.append("Rows that share a group or are copies were held out together.")
    return notes


def _notes_on_runs(
    sample: Sample,
    choice: Choice,
    found: Agreement,
    n_predicted: Ints,
    n_held_out: int,
    threads: int,
) -> list[str]:
    nnk = ", and NNK has its defaults" * bool(sample.task)
    notes = [
        f"kNN has k = {choice.model.n_neighbors}{nnk}. Distances are Euclidean. Both libraries "
        f"could use {threads} thread{'s' * (threads > 1)}, and scikit-learn was fastest with "
        f"algorithm={choice.model.algorithm!r}."
    ]
    if choice.untried:
        notes.append(f"Its {' and '.join(choice.untried)} would take too long to build and try.")
    notes += [
        f"{name} had time for {count:,} of the {n_held_out:,} held-out rows, so its figures are "
        "estimates (≈)."
        for name, count in zip(_NAMES, n_predicted.tolist(), strict=False)
        if count < n_held_out
    ]
    causes = {
        "the two libraries chose differently among equally distant rows": found.tied,
        "scikit-learn's neighbours were farther than ours": found.theirs_farther,
        "our neighbours were farther than scikit-learn's": found.ours_farther,
    }
    return notes + [
        f"For {count:,} of {found.compared:,} compared queries, {cause}."
        for cause, count in causes.items()
        if count
    ]


def _measured(
    sample: Sample, folds: list[tuple[Ints, Ints]], k: int, threads: int, deadline: float
) -> Benchmark:
    if (fewest := min(len(training) for training, _ in folds)) < k:
        raise ValueError(
            f"X has too few rows for n_neighbors={k}: once a fold is held out of its "
            f"{len(sample.units):,} rows, only {fewest:,} are left to fit."
        )
    trials, choice, found = _trials(sample, folds, k, threads, deadline)
    answers = [trial.answers for trial in trials]
    n_predicted = np.sum([[len(outputs) for outputs, _ in own] for own in answers], axis=0)
    n_held_out = sum(len(trial.queries) for trial in trials)
    on_runs = _notes_on_runs(sample, choice, found, n_predicted, n_held_out, threads)
    result = Benchmark(
        names=_NAMES[: len(n_predicted)],
        fit_seconds=np.mean([trial.fit_seconds for trial in trials], axis=0),
        predict_seconds=np.mean([[seconds for _, seconds in own] for own in answers], axis=0),
        n_predicted=n_predicted,
        n_held_out=n_held_out,
        same_neighbors=1 - (found.theirs_farther + found.ours_farther) / found.compared,
        algorithm=choice.model.algorithm,
        notes=(" ".join(_notes_on_data(sample, trials)), " ".join(on_runs)),
    )
    return _scored(result, sample, trials)


def benchmark(
    X: RowsLike,
    y: ArrayLike | None = None,
    *,
    n_neighbors: int = 5,
    groups: ArrayLike | None = None,
    random_state: Seed = None,
    n_jobs: int | None = None,
) -> Benchmark:
    """Measure what you would gain on your own data, by comparing nnklearn with scikit-learn.

    Three estimators are fitted to the same rows and predict the same held-out rows: scikit-learn's
    kNN, nnklearn's replacement for it, and `NNKClassifier` or `NNKRegressor` with its defaults.
    None is tuned, and all use the Euclidean distance. Without `y`, the two libraries' searches
    (`NearestNeighbors`) are compared.

    scikit-learn gets the same threads, rows of the types that it is fastest on, and whichever of
    its algorithms proves fastest on them. Short runs are repeated and their best time counts, so
    neither side pays for a cold start.

    The call takes about a minute at most. A table of up to 10,000 rows is cross-validated in five
    folds, and a larger one has about 10,000 rows held out. An estimator that is too slow for them
    all predicts a random part. A table of more than a million rows or 400 million values is
    sampled, and so is a smaller one if it is slow to read or too much for the machine. The result
    says what was done.

    Parameters
    ----------
    X : frame, array-like, sparse matrix or Index of shape (n_rows, n_columns)
        Numbers are taken as they are. If a table has more than numbers, or has missing values, it
        is read as `describe_columns` says and is scaled, in the same way for every estimator.
    y : array-like of shape (n_rows,) or (n_rows, n_outputs), default=None
        Class labels, which are scored by accuracy, or values, which are scored by R². They are told
        apart as in `audit.label_scores`. With several labels a row, all of them must be right.
    n_neighbors : int, default=5
        The k of both kNN estimators. NNK keeps its own default of 50 candidates.
    groups : array-like of shape (n_rows,), default=None
        A label for each row, such as its patient. The rows of one group are held out together, and
        so are the copies of a row, whether or not you give groups.
    random_state : int, RandomState or None, default=None
        The seed for the sample and the folds. With a seed the scores repeat, except on data so
        large that the time limits its sample.
    n_jobs : int or None, default=None
        The number of threads for both libraries. None uses every core.

    Returns
    -------
    Benchmark
        Print it to see the table.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from nnklearn import benchmark
    >>> result = benchmark(*load_digits(return_X_y=True), random_state=0)
    >>> result.names
    ('scikit-learn kNN', 'nnklearn kNN', 'nnklearn NNK')
    >>> result.same_neighbors, result.scores.round(2).tolist()
    (1.0, [0.99, 0.99, 0.99])
    """
    deadline = time.perf_counter() + _ALL_SECONDS
    k, threads = check_count(n_neighbors, "n_neighbors"), thread_count(n_jobs)
    rng = np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))

    def with_equal_threads() -> Benchmark:
        with threadpool_limits(threads):
            sample = sample_of(X, y, groups, rng)
            with configured(sample.rows), warnings.catch_warnings():
                # The estimators' warnings would speak of a fold's rows, which the user never sees.
                warnings.simplefilter("ignore", UserWarning)
                return _measured(sample, sample.held_out(rng), k, threads, deadline)

    return safe_after_fork(with_equal_threads)
