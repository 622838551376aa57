"""NNK estimators that choose their own settings by leave-one-out."""

from collections.abc import Sequence
from itertools import product
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from nnklearn._data.folds import units_of
from nnklearn._data.rows import gathered
from nnklearn._data.targets import checked_weights, group_codes
from nnklearn._estimators.base import atomic
from nnklearn._estimators.nnk.supervised import NNKPredictor, Voting
from nnklearn._estimators.predictor import Predictor, Regressor, without_weightless
from nnklearn._estimators.scoring import Scorer, Scoring, checked_scorer, losses_of, score_of
from nnklearn._estimators.targets import ClassWeight, Targets, label_columns
from nnklearn._estimators.votes import Outputs, Votes, joined
from nnklearn._nnk.copies import Copies
from nnklearn._nnk.setting import Bandwidth, Kernel, Setting
from nnklearn._nnk.stored import Stored
from nnklearn._search.index import Index, RowsLike, rows_of
from nnklearn._search.searcher import Queries, Searcher
from nnklearn._util.checks import as_list
from nnklearn._util.types import Floats, Ints

SIZES = (5, 20, 50, 100)
RIDGES = (0.0, 0.1, 1.0, 10.0)
TRIED_KERNELS = ("gaussian", "cosine")


def _merits(
    predictor: Predictor, own_rows: Queries, settings: Sequence[Setting], scorer: Scorer | None
) -> Floats:
    """Each setting's score and, to break ties, its negated squared error (Brier's score)."""
    targets, n_rows = predictor.targets, predictor.searcher.rows.shape[0]
    weights = np.ones(n_rows) if targets.row_weights is None else targets.row_weights
    wrong, squared = np.zeros((2, len(settings)))
    kept: list[list[Outputs]] = [[] for _ in settings]
    for piece, results in predictor.left_out(own_rows, settings):
        truths = [column.codes(piece) for column in label_columns(targets)]
        for i, (outputs, _) in enumerate(results):
            wrong[i] += np.sum(weights[piece] * losses_of(targets, targets.decode(outputs), piece))
            each = outputs if isinstance(outputs, list) else [outputs]
            for votes, truth in zip(each, truths, strict=False):
                assert isinstance(votes, Votes)
                squared[i] += np.sum(weights[piece] * votes.brier(truth))
            # Accuracy needs no outputs kept.
            if scorer is not None or targets.classes is None:
                kept[i].append(outputs)
    scores = [
        score_of(targets, joined(outputs), scorer) if outputs else 1 - errors / weights.sum()
        for outputs, errors in zip(kept, wrong, strict=True)
    ]
    return np.column_stack([scores, -squared])


def _held_together(searcher: Searcher, targets: Targets, groups: Ints | None) -> Ints | None:
    """The groups, joined with the copies of their rows, which would else predict each other."""
    if not len(searcher.repeated_rows(more_than=1)[0]):
        return groups
    columns = [column.codes() for column in label_columns(targets)]
    outcomes = np.column_stack(columns) if columns else targets.at(slice(None))
    units = units_of(gathered(searcher.rows), outcomes, groups)
    return units if 0 < units.max() < len(units) - 1 else groups


class Tuned(NNKPredictor):
    """Settings that share a metric share one search, and measure each row's candidates once.

    More rows could change the choice, so there is no `partial_fit`.
    """

    def _setting(self) -> Setting:
        return Setting.checked(self.n_neighbors_, self.kernel_, self.bandwidth, self.alpha_)

    @atomic
    def fit(  # type: ignore[override]
        self,
        X: RowsLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Score every setting by leave-one-out, and keep the best.

        Parameters
        ----------
        X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        groups : array-like of shape (n_rows,), default=None
            A row's whole group is left out with it, so near-duplicates cannot predict each other.
            Its exact copies always are, unless rows are equal by chance, as in a few categories.
        sample_weight : array-like of shape (n_rows,), default=None
            Multiplies each row's vote and its part in the score. Weight 0 leaves the row out.

        Returns
        -------
        self
        """
        names = ("kernel", "n_neighbors", "alpha")
        grid = [
            Setting.checked(k, kernel, self.bandwidth, alpha)
            for kernel, k, alpha in product(*(as_list(getattr(self, name), name) for name in names))
        ]
        if len({setting.kernel == "precomputed" for setting in grid}) > 1:
            raise ValueError("kernel='precomputed' cannot be compared with other kernels.")
        table, scorer = self._fit_input(X), checked_scorer(self.scoring)
        weights = checked_weights(sample_weight, table.shape[0])
        given = self._targets(y, table.shape[0], weights)
        codes, own_rows = group_codes(groups, table.shape[0], weights), None

        families: dict[object, list[int]] = {}
        for place, setting in enumerate(grid):
            metric = setting.entry.metric
            families.setdefault(metric.name if metric else setting.kernel, []).append(place)
        merit = np.empty((len(grid), 2))
        stores: dict[int, Stored] = {}
        for family, places in families.items():
            settings = [grid[place] for place in places]
            fits = isinstance(table, Index) and table.metric == family
            stored = self._store_under(settings[0], table if fits else rows_of(table, "X"))
            stored, targets = without_weightless(stored, given)
            targets = self._as_set(targets)
            own_rows = own_rows or Queries(
                None, "X", _held_together(stored.searcher, targets, codes), progress=self.progress
            )
            stores |= dict.fromkeys(places, stored)
            predictor = Predictor(stored.searcher, Copies().polytopes, settings[0], targets)
            merit[places] = _merits(predictor, own_rows, settings, scorer)
        if np.isnan(merit[:, 0]).all():
            raise ValueError("scoring gave NaN for every setting.")

        best = int(np.lexsort(-merit.T[::-1])[0])
        self.n_neighbors_, self.kernel_, _, self.alpha_, _ = grid[best]
        tried = {name: [getattr(one, name) for one in grid] for name in ("n_neighbors", *names)}
        self.best_params_ = {name: values[best] for name, values in tried.items()}
        self.best_score_ = float(merit[best, 0])
        self.cv_results_ = tried | {"score": merit[:, 0].tolist()}
        self._fitted = self._measured(stores[best], targets)
        return self


class NNKClassifierCV(Voting, Tuned):
    """`NNKClassifier` with `n_neighbors`, `alpha` and `kernel` chosen by leave-one-out.

    Parameters
    ----------
    n_neighbors : int or sequence of int, default=(5, 20, 50, 100)
    kernel : str, callable or sequence of them, default=("gaussian", "cosine")
    bandwidth : {"local", "global"} or float, default="local"
        σ, as in `nnk_neighbors`.
    alpha : float or sequence of float, default=(0.0, 0.1, 1.0, 10.0)
        Every combination of `n_neighbors`, `kernel` and `alpha` is tried.
    scoring : str or scorer, default=None
        As in scikit-learn; by default, accuracy. Ties go to the lower Brier score.
    class_weight : dict or "balanced", default=None
        Multiplies each class's votes. "balanced" divides them by the class's size.
    device : {"cpu", "cuda"}, default="cpu"
    n_jobs : int or None, default=None
        Threads. None uses every core.
    progress : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    n_neighbors_, kernel_, alpha_, best_params_
        The choice.
    best_score_ : float
        Its leave-one-out score, which is a little optimistic since it was picked for being high.
    cv_results_ : dict of lists
        Every setting and its score, ready for a data frame.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from nnklearn import NNKClassifierCV
    >>> NNKClassifierCV().fit(*load_digits(return_X_y=True)).best_score_ > 0.99
    True
    """

    def __init__(
        self,
        n_neighbors: int | Sequence[int] = SIZES,
        *,
        kernel: Kernel | Sequence[Kernel] = TRIED_KERNELS,
        bandwidth: Bandwidth = "local",
        alpha: float | Sequence[float] = RIDGES,
        scoring: Scoring = None,
        class_weight: ClassWeight = None,
        device: str = "cpu",
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.alpha = alpha
        self.scoring = scoring
        self.class_weight = class_weight
        self.device = device
        self.n_jobs = n_jobs
        self.progress = progress


class NNKRegressorCV(Regressor, Tuned):
    """`NNKRegressor` with `n_neighbors`, `alpha` and `kernel` chosen by leave-one-out.

    Its attributes are those of `NNKClassifierCV`.

    Parameters
    ----------
    n_neighbors : int or sequence of int, default=(5, 20, 50, 100)
    kernel : str, callable or sequence of them, default=("gaussian", "cosine")
    bandwidth : {"local", "global"} or float, default="local"
        σ, as in `nnk_neighbors`.
    alpha : float or sequence of float, default=(0.0, 0.1, 1.0, 10.0)
        Every combination of `n_neighbors`, `kernel` and `alpha` is tried.
    scoring : str or scorer, default=None
        As in scikit-learn; by default, R².
    device : {"cpu", "cuda"}, default="cpu"
    n_jobs : int or None, default=None
        Threads. None uses every core.
    progress : bool, default=False
        Show a progress bar.
    """

    def __init__(
        self,
        n_neighbors: int | Sequence[int] = SIZES,
        *,
        kernel: Kernel | Sequence[Kernel] = TRIED_KERNELS,
        bandwidth: Bandwidth = "local",
        alpha: float | Sequence[float] = RIDGES,
        scoring: Scoring = None,
        device: str = "cpu",
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.alpha = alpha
        self.scoring = scoring
        self.device = device
        self.n_jobs = n_jobs
        self.progress = progress
