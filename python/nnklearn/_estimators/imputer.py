"""Filling the gaps of a table with NNK weights."""

from numbers import Real
from typing import Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.impute import MissingIndicator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from nnklearn._estimators.base import Estimator, atomic
from nnklearn._estimators.gaussian_model import GaussianModel
from nnklearn._estimators.targets import Values
from nnklearn._nnk.pipeline import each_piece, store
from nnklearn._nnk.setting import Setting
from nnklearn._search.searcher import Queries
from nnklearn._util.checks import OptionError, thread_count
from nnklearn._util.types import Array, Floats

# On 15 tables with 15% gaps, the mean error was the same with 16 columns as with 24.
_MOST_COMPARED = 16
_MOST_IN_A_BLOCK = 128  # A row with g gaps in a block costs g³, so wide tables are cut up.


def _blocks(width: int) -> list[slice]:
    count = -(-width // _MOST_IN_A_BLOCK)
    return [slice(width * i // count, width * (i + 1) // count) for i in range(count)]


def _features(scores: Floats, slopes: Floats) -> Floats:
    """What rows are compared by to fill a column: its linear estimate, and its best predictors."""
    best = np.argsort(-np.abs(slopes), kind="stable")[:_MOST_COMPARED]
    shares = np.abs(slopes[best]) / (np.abs(slopes[best]).sum() or 1)
    return np.column_stack(
        [np.einsum("ij,j->i", scores, slopes), scores[:, best] * np.sqrt(shares)]
    )


class NNKImputer(TransformerMixin, Estimator):
    """Fill each gap with an NNK-weighted mean of the fitted rows that have that column.

    It does `KNNImputer`'s job, with its conventions. A filled value stays in its column's range.
    The columns need no scaling: to fill one, rows are compared by the standard scores of the
    columns that predict it, as a normal distribution fitted to the table says.

    Parameters
    ----------
    missing_values : number, NaN, None or pandas.NA, default=np.nan
        What marks a gap. A masked array's masked cells are gaps too.
    n_neighbors : int, default=20
        The most candidates a gap gets.
    alpha : float, default=1.0
        The ridge. 0 interpolates, which suits tables without noise.
    copy : bool, default=True
        If False, `transform` fills a float array in place.
    add_indicator : bool, default=False
        Append a 0/1 column for each column that had a gap in `fit`.
    keep_empty_features : bool, default=False
        Keep the columns that had no value in `fit`, as zeros. Otherwise they are dropped.
    n_jobs : int or None, default=None
        Threads. None uses every core.

    Examples
    --------
    >>> from nnklearn import NNKImputer
    >>> rows = [[0, 0], [1, 10], [2, float("nan")], [3, 30], [4, 40]]
    >>> NNKImputer().fit_transform(rows)[2].round(1).tolist()
    [2.0, 20.0]
    """

    def __init__(
        self,
        *,
        missing_values: object = np.nan,
        n_neighbors: int = 20,
        alpha: float = 1.0,
        copy: bool = True,
        add_indicator: bool = False,
        keep_empty_features: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.missing_values = missing_values
        self.n_neighbors = n_neighbors
        self.alpha = alpha
        self.copy = copy
        self.add_indicator = add_indicator
        self.keep_empty_features = keep_empty_features
        self.n_jobs = n_jobs

    def _setting(self) -> Setting:
        for name in ("copy", "add_indicator", "keep_empty_features"):
            if not isinstance(value := getattr(self, name), bool | np.bool_):
                raise OptionError(f"{name} must be True or False, not {value!r}.")
        thread_count(self.n_jobs)
        return Setting.checked(self.n_neighbors, "gaussian", "local", self.alpha)

    def _marks_by_number(self) -> bool:
        """Otherwise by NaN, which is what None and pandas' NA become among floats."""
        mark = self.missing_values
        if isinstance(mark, Real):
            return mark == mark
        if not (mark is None or type(mark).__name__ == "NAType"):
            raise OptionError(f"missing_values must be a number, None or NA, not {mark!r}.")
        return False

    def _read(self, X: ArrayLike, *, fitting: bool) -> tuple[Array, Floats]:
        """The table in its own float type, and a float64 copy with NaN in the gaps."""
        by_number = self._marks_by_number()
        if isinstance(X, np.ma.MaskedArray):
            mark = cast(float, self.missing_values) if by_number else np.nan
            X = np.ma.filled(X.astype(np.result_type(X, np.float32)), mark)
        table = validate_data(
            self,
            X,
            reset=fitting,
            dtype=[np.float64, np.float32, np.float16],
            ensure_all_finite=False,
            force_writeable=not fitting,
            copy=self.copy and not fitting,
        )
        rows = np.array(table, np.float64, order="C")
        if len(bad := np.argwhere(~np.isfinite(rows) if by_number else np.isinf(rows))):
            what = "NaN" if np.isnan(rows[tuple(bad[0])]) else "infinity"
            raise ValueError(f"X contains {what} in row {bad[0, 0]}, which does not mark a gap.")
        if by_number:
            rows[table == self.missing_values] = np.nan
        return table, rows

    @atomic
    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Store the rows, and learn how their columns vary together.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
        y : None, default=None
            Ignored.

        Returns
        -------
        self
        """
        self._setting()
        _, rows = self._read(X, fitting=True)
        self._kept = ~np.isnan(rows).all(axis=0)
        self._rows = rows[:, self._kept]
        blocks = [self._rows[:, block] for block in _blocks(self._rows.shape[1])]
        models = [GaussianModel.fitted(block) for block in blocks]
        self._models = [tuple(model) for model in models]
        self._scores = [model.scores(block) for model, block in zip(models, blocks, strict=True)]
        self._flagged = np.isnan(rows).any(axis=0) if self.add_indicator else None
        return self

    @property
    def indicator_(self) -> MissingIndicator | None:
        """What gives the columns that `add_indicator` appends."""
        if self._flagged is None:
            return None
        mark = cast(float, self.missing_values) if self._marks_by_number() else np.nan
        indicator = MissingIndicator(missing_values=mark, error_on_new=False)
        return indicator.fit(np.where(self._flagged, mark, float(mark == 0))[None])

    def _estimates(self, donors: Floats, values: Floats, asked: Floats) -> Floats:
        """From the features of the rows that have a column, and of those that lack it."""
        if not donors.any():  # Nothing tells them apart.
            return np.full(len(asked), values.mean())
        setting, targets = self._setting(), Values(values)
        searcher = store(donors, setting, n_jobs=self.n_jobs).searcher
        found = each_piece(searcher, Queries(asked, "X"), setting)
        means = np.concatenate([targets.combine(one.indices, one.weights) for one in found])
        return np.clip(means, values.min(), values.max())  # Against rounding.

    def _fill(self, rows: Floats, stored: Floats, scores: Floats, model: GaussianModel) -> None:
        """The gaps of one block of columns."""
        gaps = np.isnan(rows)
        gappy = np.flatnonzero(gaps.any(axis=1))
        asked_scores, gaps = model.scores(rows[gappy]), gaps[gappy]
        for column in np.flatnonzero(gaps.any(axis=0)).tolist():
            slopes, values, asked = model.slopes(column), stored[:, column], gaps[:, column]
            known = ~np.isnan(values)
            donors, queries = (
                _features(scores, slopes)[known],
                _features(asked_scores[asked], slopes),
            )
            rows[gappy[asked], column] = self._estimates(donors, values[known], queries)
        rows[gappy[gaps.all(axis=1)]] = model.means  # Such a row has nothing to be compared by.

    def transform(self, X: ArrayLike) -> Array:
        """Fill the gaps.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_columns)

        Returns
        -------
        ndarray of shape (n_queries, n_output_columns)
            In the float type of `X`, with its other values as they were.
        """
        check_is_fitted(self)
        table, rows = self._read(X, fitting=False)
        flags = [] if self._flagged is None else [np.isnan(rows[:, self._flagged])]
        kept = rows[:, self._kept]
        for block, scores, model in zip(
            _blocks(kept.shape[1]), self._scores, self._models, strict=True
        ):
            self._fill(kept[:, block], self._rows[:, block], scores, GaussianModel(*model))
        table[:, self._kept] = kept
        if self.keep_empty_features:
            table[:, ~self._kept] = 0
        elif not self._kept.all():
            table = table[:, self._kept]
        return np.hstack([table, *flags]) if flags else table

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Name the columns that `transform` gives.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The fitted columns' names, if `X` had none.

        Returns
        -------
        ndarray of str objects
        """
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        flags = [] if self.indicator_ is None else self.indicator_.get_feature_names_out(names)
        return np.array([*names[self._kept | self.keep_empty_features], *flags], object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        tags.input_tags.allow_nan = (
            not isinstance(self.missing_values, Real) or not self._marks_by_number()
        )
        return tags
