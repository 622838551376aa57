"""Outliers: the queries that lie far from what the fitted rows can explain."""

from __future__ import annotations

from dataclasses import replace
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from nnklearn._data.columns import column_names
from nnklearn._data.frames import ColumnKinds, Columns, Reading, Scaling, Schema, is_raw, read
from nnklearn._data.remote import RemoteRows
from nnklearn._data.rows import Table, as_rows
from nnklearn._estimators.base import atomic
from nnklearn._estimators.fitted import Fitted
from nnklearn._estimators.kernel_search import NNKEstimator
from nnklearn._estimators.unsupervised.distinct_rows import DistinctRows
from nnklearn._estimators.unsupervised.embeddings import embedding_lengths
from nnklearn._estimators.unsupervised.outlier_explanation import OutlierExplanation, explained
from nnklearn._estimators.unsupervised.rarity import MOST_COLUMNS, Rarity
from nnklearn._estimators.unsupervised.strangeness import Judge, Usual, learn
from nnklearn._nnk.setting import KERNELS, Bandwidth, Kernel, Setting
from nnklearn._nnk.stored import Stored
from nnklearn._search.index import Index, RowsLike, rows_of
from nnklearn._search.searcher import Queries, Searcher
from nnklearn._util.checks import check_choice, check_number
from nnklearn._util.saving import State
from nnklearn._util.types import Floats, Ints


class Scorer(Protocol):
    """Another score than the strangeness, which a detector uses until it is fitted again."""

    def scores(self, searcher: Searcher, queries: Queries, setting: Setting) -> Floats: ...


class _Prepared(NamedTuple):
    """What `fit` makes of the user's table."""

    stored: Stored
    codes: Table  # What the stored rows were made from.
    rarity: Rarity | None
    log_lengths: Floats | None  # They are None unless the rows were found to be embeddings.


class NNKOutlierDetector(OutlierMixin, NNKEstimator):
    """Flag the queries that the training rows explain poorly, or that lie where rows are few.

    A query is compared with its nearest training rows, which are called its *candidates*. Its score
    rests on the mean of two distances. One is the distance that corresponds to its NNK residual,
    which is the part of the query that no weighted sum of the candidates explains (see
    `nnk_neighbors`). The other is its *radius*, the mean distance to its candidates. To give the
    query's *strangeness*, that mean is divided by the geometric mean of its candidates' own radius
    and the median radius of all rows. So a query is judged half against its neighbourhood, and half
    against the whole table.

    In a table of up to 128 columns, a query also has a *rarity*, which measures how seldom each of
    its values occurs in its own column. The rarity is put on the scale of the strangeness, and the
    larger of the two counts.

    A frame, or an array with missing values or text, is read as `describe_columns` reports, and its
    columns are scaled unless they share a unit. An array of plain numbers is not scaled. Embeddings
    whose lengths vary are compared by their directions, with the cosine kernel, and a length then
    counts only if it is far from all the others.

    Identical training rows count as one candidate, and rows that equal the query, or nearly do, are
    left out. So new rows and training rows are scored alike, and an outlier cannot hide by being
    repeated. A row's copies make it less strange only as they approach a tenth of all rows, or if
    most rows have as many copies.

    Parameters
    ----------
    n_neighbors : int, default=50
        How many candidates each query gets. It never gets more than half of the rows.
    contamination : float in (0, 0.5], default=0.1
        The share of the training rows to call outliers. This sets the threshold `offset_`.
    kernel : {"auto", "gaussian", "cosine", "laplacian", "precomputed"} or callable, default="auto"
        The measure of similarity between two rows. `nnk_neighbors` gives the formulas. "auto"
        chooses "cosine" for dense embeddings whose lengths vary and for an `Index` with the cosine
        metric, and "gaussian" otherwise. With "precomputed", identical rows remain separate
        candidates.
    bandwidth : {"local", "global"} or float, default="global"
        The width σ of the kernel. "local" uses the distance from each query to its farthest
        candidate. "global" uses the median of that distance over the training rows, rather than the
        mean as in `nnk_neighbors`, so that one huge value cannot move it.
    alpha : float, default=0.0
        The strength of a ridge penalty on the weights. A larger value spreads the weight over more
        candidates, which averages out noise.
    columns : dict, default=None
        Overrides how some columns of a frame are read, as in `{"zip": "category"}`.
        `describe_columns` lists the choices.
    candidates : faiss index or fitted searcher, default=None
        Another library's search over the same rows, which then finds the candidates in place of the
        exact search. A fitted searcher is any object with a `kneighbors` method. Identical rows
        then remain separate candidates.
    recall : float, default=1.0
        The share of the true nearest rows that the search must find, on average. At 1 the search is
        exact, and a lower value makes it faster. See `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
        Where the search runs. "cuda" needs an NVIDIA GPU, and a build of nnklearn with CUDA.
    n_jobs : int or None, default=None
        The number of threads. None uses every core.
    progress : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    offset_ : float
        The threshold on the scores. `decision_function` is `score_samples` minus this.
    kernel_ : str or callable
        The kernel that is in use, with "auto" replaced by its choice.

    Examples
    --------
    >>> from nnklearn import NNKOutlierDetector
    >>> rows = [[i] for i in range(60)] + [[1e12], [200], [200], [200]]
    >>> NNKOutlierDetector().fit(rows).predict([[7.5], [200]]).tolist()
    [1, -1]
    """

    _SAVED: ClassVar[dict[str, str]] = {
        "offset": "offset_",
        "scorer": "_scorer",
        "scaling": "_scaling",
        "auto_kernel": "_auto_kernel",
    } | {name: name for name in Usual._fields}  # `_usual` is saved as its fields.

    _usual: Usual
    _scorer: Scorer | None = None
    _scaling: Scaling | None = None  # None where the rows are searched as they were given.
    _auto_kernel = "gaussian"  # What kernel="auto" stands for.

    def __init__(
        self,
        n_neighbors: int = 50,
        *,
        contamination: float = 0.1,
        kernel: Kernel = "auto",
        bandwidth: Bandwidth = "global",
        alpha: float = 0.0,
        columns: ColumnKinds = None,
        candidates: object = None,
        recall: float = 1.0,
        device: str = "cpu",
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.contamination = contamination
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.alpha = alpha
        self.columns = columns
        self.candidates = candidates
        self.recall = recall
        self.device = device
        self.n_jobs = n_jobs
        self.progress = progress

    def _setting(self) -> Setting:
        if not callable(self.kernel):
            check_choice(self.kernel, "kernel", ["auto", *KERNELS, "precomputed"])
        kernel = self._auto_kernel if self.kernel == "auto" else self.kernel
        return Setting.checked(self.n_neighbors, kernel, self.bandwidth, self.alpha)

    @property
    def kernel_(self) -> Kernel:
        """The kernel that is in use, with "auto" replaced by its choice."""
        return self._ready(self._fitted)[1].kernel

    @atomic
    def fit(self, X: RowsLike, y: ArrayLike | None = None) -> Self:
        """Store the training rows, and set the threshold from their own scores.

        Parameters
        ----------
        X : frame, array-like, sparse matrix or Index of shape (n_rows, n_columns)
            The training rows.
        y : None, default=None
            It is ignored, and is accepted only so that the estimator fits into a pipeline.

        Returns
        -------
        self
        """
        share = check_number(self.contamination, "contamination", 0, 0.5, ends="(]")
        stored, codes, rarity, log_lengths = self._prepared(X)
        learned = learn(
            stored,
            self._setting(),
            self._searcher,
            rarity,
            codes,
            own_log_lengths=log_lengths,
            merges_copies=self.kernel != "precomputed" and self.candidates is None,
            progress=self.progress,
        )
        self._fitted = Fitted(stored, bandwidth=learned.bandwidth)
        self._usual, self._scorer = learned.judge.usual, None
        self.offset_ = float(np.quantile(learned.scores, share))
        return self

    def _prepared(self, X: RowsLike) -> _Prepared:
        """Read and store the rows, and settle what kernel="auto" stands for."""
        self._scaling, self._auto_kernel = None, "gaussian"
        setting = self._setting()
        in_any_unit = setting.kernel in ("gaussian", "laplacian") and self.candidates is None
        in_any_unit &= isinstance(setting.bandwidth, str)
        may_choose = in_any_unit and self.kernel == "auto"
        is_array = isinstance(X, np.ndarray | list | tuple)
        reading = None
        if setting.kernel != "precomputed" and (
            is_raw(X, self.columns) or (in_any_unit and is_array)
        ):
            to_one_unit = in_any_unit and bool(column_names(X))
            reading = Reading.of(X, self.columns, to_one_unit=to_one_unit)
            self._scaling, self._columns = reading.scaling, None
            self._fit_names(reading.schema)
            may_choose &= reading.scaling.factors is None
        table = self._fit_input(X) if reading is None else reading.rows
        logs = embedding_lengths(table) if may_choose and isinstance(table, np.ndarray) else None
        is_cosine_index = isinstance(table, Index) and table.metric == "cosine"
        if logs is not None or (may_choose and is_cosine_index):
            self._auto_kernel, in_any_unit = "cosine", False
        stored = self._store_under(self._setting(), table)
        if reading is not None:
            rarity = Rarity.fitted(reading.schema, reading.codes) if in_any_unit else None
            return _Prepared(stored, reading.codes, rarity, logs)
        rows, rarity = stored.searcher.rows, None
        if in_any_unit and rows.shape[1] <= MOST_COLUMNS and not isinstance(rows, RemoteRows):
            rows = as_rows(rows)
            rarity = Rarity.fitted(Schema.of_numbers(range(rows.shape[1])), rows)
        return _Prepared(stored, rows, rarity, logs)

    @property
    def columns_(self) -> Columns:
        """How each column was read, in the form that `describe_columns` returns."""
        if self._scaling is not None:
            return self._scaling.schema.describe()
        return Schema.of_numbers(self._columns or range(self.n_features_in_)).describe()

    def _asked(self, X: RowsLike | None) -> tuple[Queries, Table | None]:
        """Return the queries as they are searched, and their codes."""
        if self._scaling is None or X is None:
            return (queries := self._queries(X)), queries.table
        is_readable = is_raw(X) or isinstance(X, np.ndarray | list | tuple)
        codes = self._scaling.schema.codes(read(X if is_readable else rows_of(X, "X")), warn=True)
        return Queries(self._scaling.rows(codes), "X", progress=self.progress), codes

    def _judge(self) -> Judge:
        """Return the judge of strangeness, under the present parameters."""
        return Judge(self._usual, self._ready(self._fitted)[1], self._searcher)

    def _can_explain(self) -> bool:
        """Only the strangeness can be split by column, and a precomputed kernel has no columns."""
        return self.kernel != "precomputed" and self._scorer is None

    @available_if(_can_explain)
    def explain(self, X: RowsLike | None) -> OutlierExplanation:
        """Report which columns make each query unusual.

        A column's share is its part of the squared distance from the query to the weighted mean of
        its neighbours. If the rows also have a rarity, that share is averaged with the column's
        part of the squared rarities.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_queries, n_columns)
            The queries. With None, each training row is a query and is left out of its own
            neighbours.

        Returns
        -------
        OutlierExplanation
        """
        queries, codes = self._asked(X)
        names = [column.name for column in self.columns_]
        found = explained(self._judge(), queries, codes, names, self._scaling)
        return replace(found, indices=self._fitted.store.searcher.numbered(found.indices))

    def score_samples(self, X: RowsLike | None) -> Floats:
        """Return a score for each query. The lower it is, the more unusual the query.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_queries, n_columns)
            The queries. With None, each training row is a query and is left out of its own
            neighbours.

        Returns
        -------
        ndarray of shape (n_queries,)
            A query of strangeness s has the score −s / (1 + s), which lies between −1 and 0.
        """
        queries, codes = self._asked(X)
        if self._scorer is not None:
            searcher, setting = self._ready(self._fitted)
            return self._scorer.scores(searcher, queries, setting)
        return self._usual.scores(self._judge().strangeness(queries), queries, codes)

    def decision_function(self, X: RowsLike | None) -> Floats:
        """Return how far each query's score lies above the threshold.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_queries, n_columns)
            The queries. With None, each training row is a query and is left out of its own
            neighbours.

        Returns
        -------
        ndarray of shape (n_queries,)
            The score minus `offset_`. It is negative for outliers.
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: RowsLike | None) -> Ints:
        """Decide for each query whether it is an outlier.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_queries, n_columns)
            The queries. With None, each training row is a query and is left out of its own
            neighbours.

        Returns
        -------
        ndarray of shape (n_queries,)
            The value is −1 for an outlier, and 1 for any other row.
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = not tags.input_tags.pairwise
        return tags

    def _attributes(self) -> State:
        attributes = super()._attributes()
        usual = attributes.pop("_usual", None)
        return attributes if usual is None else attributes | usual._asdict()

    def _restore(self, attributes: State) -> None:
        parts = {name: attributes.pop(name) for name in Usual._fields if name in attributes}
        super()._restore(attributes)
        if "distinct" in parts:
            parts["distinct"] = DistinctRows.of(self._fitted.store, parts["distinct"])
            self._usual = Usual(**parts)
