"""Outliers: the queries that lie far from what the fitted rows can explain."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import ClassVar, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin
from sklearn.preprocessing import normalize
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from nnklearn._data.columns import column_names
from nnklearn._data.frames import ColumnKinds, Columns, Reading, Scaling, Schema, is_raw, read
from nnklearn._data.remote import RemoteRows
from nnklearn._data.rows import Table, as_rows
from nnklearn._estimators.base import atomic
from nnklearn._estimators.fitted import Fitted
from nnklearn._estimators.kernel_search import NNKEstimator
from nnklearn._estimators.unsupervised.distinct_rows import DistinctRows, without_near_copies
from nnklearn._estimators.unsupervised.embeddings import (
    embedding_lengths,
    length_scale,
    log_lengths,
)
from nnklearn._estimators.unsupervised.outlier_explanation import (
    OutlierExplanation,
    column_shares,
    unexplained,
)
from nnklearn._estimators.unsupervised.rarity import MOST_COLUMNS, Rarity, log_scale
from nnklearn._nnk.pipeline import farthest_candidates
from nnklearn._nnk.polytopes import Polytopes, assemble
from nnklearn._nnk.setting import KERNELS, Bandwidth, Kernel, Setting
from nnklearn._nnk.solve import naming_bad_problems
from nnklearn._nnk.stored import Stored
from nnklearn._nnk.ties import each_candidates
from nnklearn._search.index import Index, RowsLike, rows_of
from nnklearn._search.searcher import Queries, Searcher
from nnklearn._search.selection import Nearest
from nnklearn._util.checks import check_choice, check_number
from nnklearn._util.saving import State
from nnklearn._util.types import Array, Floats, Ints

# This is a share of the usual radius. A cluster that is tighter still makes the queries beside it
# no stranger.
_LEAST_RADIUS = 0.01
_COMMON_SHARE = 0.1  # A row that makes up this share of all is half as strange for it.
# This is a share of the usual distance to the nearest row. In more than a few dimensions, little
# but a copy with some noise is so close. In fewer, other candidates take the place of one that is.
_NEAR_COPY = 0.25


class Scorer(Protocol):
    """Another score than the strangeness, which a detector uses until it is fitted again."""

    def scores(self, searcher: Searcher, queries: Queries, setting: Setting) -> Floats: ...


def _mean_of_real(values: Floats, distances: Floats) -> Floats:
    return values.mean(axis=1, where=np.isfinite(distances))


def _usual(radii: Floats) -> float:
    return float(np.median(radii[radii > 0])) if radii.any() else 1.0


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
        "log_lengths": "_log_lengths",
        "length_scale": "_length_scale",
        "distinct": "_distinct",
        "near": "_near",
        "radii": "_radii",
        "usual_radius": "_usual_radius",
        "usual_copies": "_usual_copies",
        "rarity": "_rarity",
        "own_rarities": "_own_rarities",
        "rarity_scale": "_rarity_scale",
    }

    _scorer: Scorer | None = None
    _scaling: Scaling | None = None  # None where the rows are searched as they were given.
    _rarity: Rarity | None = None
    _auto_kernel = "gaussian"  # What kernel="auto" stands for.
    _log_lengths: Floats | None = None  # Of the fitted rows, if they were found to be embeddings.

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
        self.offset_ = float(np.quantile(self._fit(*self._stored(X))[0], share))
        return self

    def _fit(
        self, stored: Stored, codes: Table | None
    ) -> tuple[Floats, list[tuple[slice, Nearest]]]:
        """Learn what is usual. Return the rows' scores, and the distinct rows' candidates."""
        own_rows = Queries(None, "X", progress=self.progress)
        self._setting().capped(stored.searcher.available(own_rows))
        first = stored.searcher.first_copies(fetch=False)
        by_number = self.kernel == "precomputed" or self.candidates is not None
        if by_number or not first.any():
            first = np.arange(len(first))
        self._distinct, self._scorer = DistinctRows.of(stored, first), None

        searcher, setting = self._among_distinct(self._setting())
        found = list(each_candidates(searcher, own_rows, setting.n_neighbors))
        distances = [searcher.backend.reported(nearest.distances) for _, nearest in found]
        self._near = _NEAR_COPY * _usual(np.concatenate([piece[:, 0] for piece in distances]))
        sigma = _usual(np.hstack([farthest_candidates(d, setting.n_neighbors) for d in distances]))
        self._fitted = Fitted(stored, bandwidth=sigma if setting.needs_global_bandwidth else None)
        apart = (without_near_copies(searcher, nearest, self._near) for _, nearest in found)
        distances = [searcher.backend.reported(nearest.distances) for nearest in apart]
        self._radii = np.concatenate([_mean_of_real(piece, piece) for piece in distances])
        self._usual_radius = _usual(self._radii)
        self._usual_copies = float(np.median(np.bincount(first)[first]))
        strangeness = self._by_neighbors(own_rows, found)
        if self._rarity is not None and codes is not None:
            self._own_rarities = self._rarity.by_code(codes)
            (to, spread), (start, own) = map(log_scale, (strangeness, self._rarities(None)[0]))
            # The floor keeps a few discrete columns, whose rarities nearly tie, from deciding the
            # score.
            self._rarity_scale = start, spread / max(own, 0.1), to
        return self._combined(strangeness, own_rows, None), found

    def _stored(self, X: RowsLike) -> tuple[Stored, Table | None]:
        """Return the rows to search, and the codes that they were made from."""
        self._scaling, self._rarity, self._log_lengths = None, None, None
        self._auto_kernel = "gaussian"
        setting = self._setting()
        in_any_unit = setting.kernel in ("gaussian", "laplacian") and self.candidates is None
        in_any_unit &= isinstance(setting.bandwidth, str)
        may_choose = in_any_unit and self.kernel == "auto"
        is_array = isinstance(X, np.ndarray | list | tuple)
        if setting.kernel != "precomputed" and (
            is_raw(X, self.columns) or (in_any_unit and is_array)
        ):
            to_one_unit = in_any_unit and bool(column_names(X))
            reading = Reading.of(X, self.columns, to_one_unit=to_one_unit)
            if may_choose and reading.scaling.factors is None:
                in_any_unit = not self._chooses_cosine(reading.rows)
            return self._stored_reading(reading, in_any_unit)
        table = self._fit_input(X)
        if may_choose:
            in_any_unit = not self._chooses_cosine(table)
        stored = self._store_under(self._setting(), table)
        rows = stored.searcher.rows
        if in_any_unit and rows.shape[1] <= MOST_COLUMNS and not isinstance(rows, RemoteRows):
            rows = as_rows(rows)
            self._rarity = Rarity.fitted(Schema.of_numbers(range(rows.shape[1])), rows)
        return stored, rows

    def _chooses_cosine(self, rows: Index | Table) -> bool:
        """Settle what kernel="auto" stands for, given rows that are in their own units."""
        if isinstance(rows, np.ndarray) and (logs := embedding_lengths(rows)) is not None:
            self._log_lengths, self._length_scale = logs, length_scale(logs)
        if self._log_lengths is not None or (isinstance(rows, Index) and rows.metric == "cosine"):
            self._auto_kernel = "cosine"
        return self._auto_kernel == "cosine"

    def _stored_reading(self, reading: Reading, with_rarity: bool) -> tuple[Stored, Table]:
        self._scaling, self._columns = reading.scaling, None
        self._rarity = Rarity.fitted(reading.schema, reading.codes) if with_rarity else None
        self._fit_names(reading.schema)
        return self._store_under(self._setting(), reading.rows), reading.codes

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

    def _rarities(self, codes: Table | None) -> tuple[Floats, Array]:
        """Return each row's rarity, in all and by code. None stands for the fitted rows."""
        assert self._rarity is not None
        parts = self._own_rarities if codes is None else self._rarity.by_code(codes)
        return 1 + parts.sum(axis=1, dtype=np.float64), parts

    def _combined(self, strangeness: Floats, queries: Queries, codes: Table | None) -> Floats:
        """Return the scores. A row's length or its scaled rarity may raise its strangeness."""
        if self._log_lengths is not None:
            logs = self._log_lengths if queries.table is None else log_lengths(queries.table)
            usual, far = self._length_scale
            strangeness = np.maximum(strangeness, np.abs(logs - usual) / far)
        if self._rarity is not None:
            start, slope, to = self._rarity_scale
            by_rarity = to + slope * (np.log(self._rarities(codes)[0]) - start)
            strangeness = np.maximum(strangeness, np.exp(np.minimum(by_rarity, 30)))
        return 1 / (1 + strangeness) - 1

    def _among_distinct(self, setting: Setting) -> tuple[Searcher, Setting]:
        """Return the searcher of the distinct rows, and a setting that takes at most half of them.

        The other half may then be outliers of any kind.
        """
        searcher = self._searcher(self._distinct.store)
        return searcher, setting.capped(len(self._distinct.copies) // 2)

    def _strangeness(self, found: Polytopes, setting: Setting) -> Floats:
        # This is the distance at which a single row would leave the same residual. The nearest
        # row's distance is used instead if it is smaller.
        with np.errstate(divide="ignore", invalid="ignore"):
            alone = setting.entry.distance(np.sqrt(1 - found.residual), found.bandwidth)
        left = np.fmin(alone, found.distances[:, 0])
        radius = _mean_of_real(found.distances, found.distances)
        around = _mean_of_real(self._radii[found.indices], found.distances) / self._usual_radius
        return (left + radius) / (2 * self._usual_radius * np.sqrt(around + _LEAST_RADIUS))

    def _familiarity(self, queries: Queries) -> Floats | float:
        """Return the divisor of each query's strangeness, for its copies among the rows."""
        if self._distinct.repeated is None:
            return 1.0
        searcher = self._searcher(self._distinct.repeated)
        copies = self._distinct.copies_near(searcher, queries, self._near)
        as_usual = (np.minimum(copies, self._usual_copies) - 1) / self.n_neighbors
        return 1 + (as_usual + (copies - 1) / (_COMMON_SHARE * len(self._distinct.first))) ** 2

    def _polytopes(
        self, queries: Queries, found: Iterable[tuple[slice, Nearest]] = ()
    ) -> Iterator[tuple[Polytopes, Setting]]:
        """Yield polytopes over the distinct rows. `found` has the candidates, if known."""
        searcher, setting = self._among_distinct(self._ready(self._fitted)[1])
        if setting.needs_global_bandwidth:  # "global" was set after a fit that measured no σ.
            setting = setting._replace(bandwidth=self._usual_radius)
        asked = queries._replace(skip_equal=queries.table is not None)
        for piece, nearest in found or each_candidates(searcher, asked, setting.n_neighbors):
            apart = without_near_copies(searcher, nearest, self._near)
            with naming_bad_problems("Query", piece.start):
                distances, (weighed,) = searcher.weigh(apart, [setting.rule()])
            yield assemble(distances, apart.indices, weighed, len(self._distinct.copies)), setting

    def _by_neighbors(
        self, queries: Queries, found: Iterable[tuple[slice, Nearest]] = ()
    ) -> Floats:
        parts = [self._strangeness(*pair) for pair in self._polytopes(queries, found)]
        return self._distinct.for_every_row(
            np.concatenate(parts) / self._familiarity(queries), queries
        )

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
        return self._explained(*self._asked(X))

    def _explained(self, queries: Queries, codes: Table | None) -> OutlierExplanation:
        rows, names = self._distinct.store.searcher.rows, [column.name for column in self.columns_]
        sources = np.arange(len(names)) if self._scaling is None else self._scaling.sources
        asked, start, parts = rows if queries.table is None else queries.table, 0, []
        for found, setting in self._polytopes(queries):
            piece = asked[start : start + len(found.indices)]
            errors = unexplained(piece, rows, found, by_direction=setting.kernel == "cosine")
            shares = column_shares(errors, sources, len(names))
            parts.append((self._strangeness(found, setting), shares, found.indices, found.weights))
            start += len(found.indices)
        strangeness, *others = map(np.concatenate, zip(*parts, strict=True))
        strangeness, by_column, indices, weights = (
            self._distinct.for_every_row(values, queries)
            for values in (strangeness / self._familiarity(queries), *others)
        )
        if self._rarity is not None:
            owners = (sources if self._scaling is None else self._scaling.schema.sources)[
                self._rarity.places
            ]
            by_column = normalize(
                by_column + column_shares(self._rarities(codes)[1], owners, len(names)), "l1"
            )
        columns = np.fromiter(names, object)
        return OutlierExplanation(
            scores=self._combined(strangeness, queries, codes),
            columns=columns,
            by_column=by_column,
            strangest=columns[by_column.argmax(axis=1)],
            indices=self._fitted.store.searcher.numbered(np.unique(self._distinct.first)[indices]),
            weights=weights,
        )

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
        return self._combined(self._by_neighbors(queries), queries, codes)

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

    def _restore(self, attributes: State) -> None:
        super()._restore(attributes)
        if "_distinct" in attributes:
            self._distinct = DistinctRows.of(self._fitted.store, attributes["_distinct"])
