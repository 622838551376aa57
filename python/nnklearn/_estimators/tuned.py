"""NNK estimators that choose their own settings by leave-one-out."""

from collections.abc import Sequence
from itertools import product
from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from nnklearn._checks import as_list, group_codes
from nnklearn._estimators.base import atomic
from nnklearn._estimators.nnk import Averaging, Voting
from nnklearn._estimators.predictor import NNKPredictor
from nnklearn._estimators.scoring import checked_scorer, joined, losses_of, score_of, true_targets
from nnklearn._index import Index, rows_of
from nnklearn._rows import Floats, Ints
from nnklearn._setting import Bandwidth, Kernel, Setting

SIZES = (5, 20, 50, 100)
RIDGES = (0.0, 0.1, 1.0, 10.0)
KERNELS = ("gaussian", "cosine")


class Tuned(NNKPredictor):
    """Settings that share a metric share one search, and measure each row's candidates once."""

    def _setting(self) -> Setting:
        return Setting.checked(self.n_neighbors_, self.kernel_, self.bandwidth, self.alpha_)

    def _adopt(self, setting: Setting) -> None:
        self.n_neighbors_, self.kernel_, _, self.alpha_, _ = setting

    @atomic
    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Score every setting by leave-one-out and keep the best.

        With `groups`, a row's whole group is left out with it.
        """
        options = (
            as_list(getattr(self, name), name) for name in ("kernel", "n_neighbors", "alpha")
        )
        grid = [
            Setting.checked(k, kernel, self.bandwidth, alpha)
            for kernel, k, alpha in product(*options)
        ]
        if len({setting.kernel == "precomputed" for setting in grid}) > 1:
            raise ValueError("kernel='precomputed' cannot be compared with other kernels.")
        table, scorer = self._fit_input(X), checked_scorer(self.scoring)
        self._set_targets(y, table.shape[0])
        codes = group_codes(groups, table.shape[0])

        families: dict[Any, list[int]] = {}
        for place, setting in enumerate(grid):
            families.setdefault(setting.metric or setting.kernel, []).append(place)
        merit = np.empty((len(grid), 2))
        stores: dict[int, Any] = {}
        for family, places in families.items():
            fits = isinstance(table, Index) and table.metric == family
            self._adopt(grid[places[0]])
            self._store(table if fits else rows_of(table, "X"), self._setting())
            stores |= dict.fromkeys(places, (self.index_, self._rows))
            merit[places] = self._merits([grid[place] for place in places], codes, scorer)
        if np.isnan(merit[:, 0]).all():
            raise ValueError("scoring gave NaN for every setting.")

        best = int(np.lexsort(-merit.T[::-1])[0])
        self._adopt(grid[best])
        self.index_, self._rows = stores[best]
        self.best_score_ = float(merit[best, 0])
        self.best_params_ = {
            "n_neighbors": self.n_neighbors_,
            "kernel": self.kernel_,
            "alpha": self.alpha_,
        }
        self.cv_results_ = {
            name: [getattr(one, name) for one in grid] for name in self.best_params_
        }
        self.cv_results_["score"] = merit[:, 0].tolist()
        self._measure_bandwidth()
        self._warn_of_conflicts()
        return self

    def _merits(self, settings: Sequence[Setting], groups: Ints | None, scorer: Any) -> Floats:
        """Each setting's score and, to break ties, its negated squared error (Brier's score)."""
        truth, classifies = true_targets(self), hasattr(self, "classes_")
        wrong, squared = np.zeros((2, len(settings)))
        kept: list[list[Floats]] = [[] for _ in settings]
        for piece, results in self._left_out_under(settings, groups):
            for i, (outputs, _) in enumerate(results):
                wrong[i] += losses_of(self, self._decode(outputs), truth[piece]).sum()
                if classifies:
                    own = outputs[np.arange(len(outputs)), self._targets[piece]]
                    squared[i] += np.sum(outputs**2) - 2 * own.sum()
                # Accuracy needs no table of probabilities.
                if scorer is not None or not classifies:
                    kept[i].append(outputs)
        scores = [
            score_of(self, joined(outputs), scorer) if outputs else 1 - errors / len(truth)
            for outputs, errors in zip(kept, wrong, strict=True)
        ]
        return np.column_stack([scores, -squared])

    # More rows could change the choice, so there is no partial fit.
    @available_if(lambda _: False)
    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        raise AttributeError("partial_fit")


class NNKClassifierCV(Tuned, Voting):
    """`NNKClassifier` with `n_neighbors`, `alpha` and `kernel` chosen by leave-one-out.

    Parameters
    ----------
    n_neighbors, kernel, alpha : one value, or a sequence of values to try
    scoring : str or scorer, optional
        As in scikit-learn; by default, accuracy. Ties go to the lower Brier score.
    bandwidth, class_weight, device, n_jobs, progress
        As in `NNKClassifier`.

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
        kernel: Kernel | Sequence[Kernel] = KERNELS,
        bandwidth: Bandwidth = "local",
        alpha: float | Sequence[float] = RIDGES,
        scoring: Any = None,
        class_weight: dict[Any, float] | str | None = None,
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


class NNKRegressorCV(Tuned, Averaging):
    """`NNKRegressor` with `n_neighbors`, `alpha` and `kernel` chosen by leave-one-out.

    As `NNKClassifierCV`, with R² as the default score.
    """

    def __init__(
        self,
        n_neighbors: int | Sequence[int] = SIZES,
        *,
        kernel: Kernel | Sequence[Kernel] = KERNELS,
        bandwidth: Bandwidth = "local",
        alpha: float | Sequence[float] = RIDGES,
        scoring: Any = None,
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
