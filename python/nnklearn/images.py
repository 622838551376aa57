"""Nearest neighbours of grey images, under a distance that forgives small local deformations.

There are two models of deformation, both from Keysers, Deselaers, Gollan and Ney, "Deformation
models for image recognition" (2007). Each matches every pixel of the query to a pixel of a
reference image. A pixel is described by the horizontal and vertical gradients (Sobel filters) in
the 3 × 3 patch around it, and a match costs the squared difference of the two descriptions. The
distance is the total cost, and is not symmetric. Beyond its edges an image is taken to be zero, so
dark-on-white drawings do slightly better if they are inverted.

"idm"
    The image distortion model. Each pixel of the query takes the cheapest pixel of the reference
    that is at most `warp` pixels away in each direction.
"p2dhmdm"
    The pseudo-2-D hidden Markov distortion model. The columns of the two images are aligned in
    order, with steps of 0, 1 or 2, and so are the pixels within each pair of columns. No pixel
    moves by more than `warp`, except that it may also move one column aside.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from nnklearn import _core
from nnklearn._data.columns import numbers_in
from nnklearn._data.equal_rows import row_keys
from nnklearn._data.rows import as_table, check_values, dense_rows, kept_rows
from nnklearn._data.targets import checked_labels, encode
from nnklearn._estimators.base import Estimator, atomic
from nnklearn._estimators.votes import vote_shares
from nnklearn._nnk.setting import Setting
from nnklearn._nnk.solve import naming_bad_problems
from nnklearn._nnk.ties import each_candidates
from nnklearn._search.index import Index, searcher_of
from nnklearn._search.metrics import METRICS
from nnklearn._search.searcher import Queries
from nnklearn._util.checks import check_choice, check_count, check_number, thread_count
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Array, Floats, Ints

__all__ = ["DeformationClassifier", "deformation_distances"]

_MOST_WARP = 16
Shape = tuple[int, int]


def _flat(X: ArrayLike, name: str, shape: Shape | None) -> tuple[Array, Shape]:
    """Return rows of pixels, and the images' shape.

    `shape` is what they must have, if that is known.
    """
    if isinstance(X, list | tuple) and len(shapes := {np.shape(image) for image in X}) > 1:
        raise ValueError(f"The images of {name} differ in size: {sorted(shapes)}.")
    array = numbers_in(X, name, allow_nd=True)
    if array.ndim > 3:
        raise ValueError(
            f"{name} has shape {array.shape}. Images must be grey, with no colour channels."
        )
    if array.ndim == 2 and shape is None:
        raise ValueError(f"{name} holds flat rows, so image_shape=(height, width) is needed.")
    found = array.shape[1:]
    if shape is not None and shape[1] == -1:
        shape = shape[0], array[0].size // shape[0]
    if shape is not None and found not in (shape, (shape[0] * shape[1],)):
        raise ValueError(f"{name} holds images of shape {found}, but {shape} is expected.")
    table = array.reshape(len(array), -1)
    check_values(as_table(table, name), name)
    return table, shape or found


def _is_flat(X: ArrayLike) -> bool:
    return np.asarray(X[:1] if isinstance(X, list | tuple) else X).ndim == 2


def _checked_shape(shape: Shape | None) -> Shape | None:
    if shape is None:
        return None
    if np.shape(shape) != (2,):
        raise ValueError(f"image_shape must be (height, width), for grey images, not {shape!r}.")
    width = -1 if shape[1] == -1 else check_count(shape[1], "The width in image_shape")
    return check_count(shape[0], "The height in image_shape"), width


class _Matcher:
    def __init__(
        self, rows: Array, shape: Shape, model: str, warp: int, n_jobs: int | None
    ) -> None:
        check_choice(model, "model", ["idm", "p2dhmdm"])
        if check_count(warp, "warp", least=0) > _MOST_WARP:
            raise ValueError(f"warp={warp} is more than the limit of {_MOST_WARP}.")
        self._space = METRICS["euclidean"].space(rows)
        self._threads = thread_count(n_jobs)
        self._height, self._hidden_markov, self._warp = shape[0], model == "p2dhmdm", warp

    def nearest(
        self, queries: Array, candidates: Ints, k: int, peak: float, alpha: float | None = None
    ) -> tuple[Floats, Ints, Floats | None]:
        options = (k, self._hidden_markov, self._warp, alpha, self._threads)
        with naming_bad_problems("Image"):
            return _core.rerank_images(
                self._space, dense_rows(queries), self._height, peak, candidates, *options
            )


def _peak(rows: Array) -> float:
    return max(float(rows.max()), -float(rows.min()))


def deformation_distances(
    queries: ArrayLike,
    references: ArrayLike,
    *,
    model: str = "idm",
    warp: int = 2,
    image_shape: Shape | None = None,
    n_jobs: int | None = None,
) -> Floats:
    """Return the deformation distance from each query image to each reference image.

    Parameters
    ----------
    queries, references : array-like of shape (n, height, width), or flat rows
        The two sets of images, all of one size.
    model : {"idm", "p2dhmdm"}, default="idm"
        The model of deformation. The description of this module explains both.
    warp : int, default=2
        The farthest that a pixel may move, in pixels. It can be up to 16.
    image_shape : (height, width), default=None
        The size of the images. It is needed if they are given as flat rows.
    n_jobs : int or None, default=None
        The number of threads. None uses every core.

    Returns
    -------
    ndarray of shape (n_queries, n_references)
        The total cost of each match, computed in float32.

    Examples
    --------
    >>> import numpy as np
    >>> from nnklearn import images
    >>> stroke = np.pad(np.eye(5), 2)[None]
    >>> images.deformation_distances(stroke, np.roll(stroke, 1, axis=1)).tolist()
    [[0.0]]
    """
    table, shape = _flat(references, "references", _checked_shape(image_shape))
    asked, rows = _flat(queries, "queries", shape)[0], dense_rows(table)
    matcher, count, peak = _Matcher(rows, shape, model, warp, n_jobs), len(rows), _peak(rows)
    _core.require_memory(8 * len(asked) * count)
    matrix = np.empty((len(asked), count))
    for piece in pieces(len(asked), 24 * count):
        every = np.tile(np.arange(count, dtype=np.int64), (piece.stop - piece.start, 1))
        distances, indices, _ = matcher.nearest(asked[piece], every, count, peak)
        np.put_along_axis(matrix[piece], indices, distances, axis=1)
    return matrix


class DeformationClassifier(ClassifierMixin, Estimator):
    """A nearest-neighbour classifier of grey images that forgives small deformations.

    The deformation distance is slow to compute. So each query first gets its nearest images by the
    Euclidean distance, which are called its candidates, and only those are ranked by deformation.

    Parameters
    ----------
    model : {"idm", "p2dhmdm"}, default="idm"
        The model of deformation. The description of this module explains both.
    n_neighbors : int, default=None
        How many images vote. None means 4, or 10 with `weights="nnk"`.
    weights : {"uniform", "nnk"}, default="uniform"
        How the votes are weighted. With "uniform" they are equal, and a tied vote goes to the class
        of the nearer image. "nnk" warps each neighbour onto the query by the image distortion
        model, and gives the warped images NNK's weights, under the Gaussian kernel with a local
        bandwidth.
    alpha : float, default=0.0
        The strength of NNK's ridge penalty, for `weights="nnk"`. A larger value spreads the weights
        more evenly.
    n_candidates : int, default=700
        How many Euclidean neighbours are ranked by deformation.
    blur : float, default=1.0
        The width σ, in pixels, of a Gaussian blur that is applied only for choosing the candidates.
        It makes the Euclidean distance more forgiving of what the deformation will undo.
    warp : int, default=2
        The farthest that a pixel may move, in pixels. It can be up to 16.
    image_shape : (height, width), default=None
        The size of the images. It is needed if `X` holds flat rows, and not an array of shape (n,
        height, width). A width of −1 is worked out from the height.
    n_jobs : int or None, default=None
        The number of threads. None uses every core.
    progress : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    classes_ : ndarray
        The class labels, in sorted order.
    image_shape_ : (height, width)
        The size of the training images.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from nnklearn import images
    >>> digits = load_digits()
    >>> model = images.DeformationClassifier(warp=1).fit(digits.images[::2], digits.target[::2])
    >>> model.score(digits.images[1::2], digits.target[1::2]) > 0.97
    True
    """

    _SAVED: ClassVar[dict[str, str]] = {
        "image_shape": "image_shape_",
        "rows": "_rows",
        "peak": "_peak",
        "blur": "_blur",
        "classes": "classes_",
        "codes": "_targets",
        "index": "_index",
    }

    def __init__(
        self,
        model: str = "idm",
        *,
        n_neighbors: int | None = None,
        weights: str = "uniform",
        alpha: float = 0.0,
        n_candidates: int = 700,
        blur: float = 1.0,
        warp: int = 2,
        image_shape: Shape | None = None,
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> None:
        self.model = model
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.alpha = alpha
        self.n_candidates = n_candidates
        self.blur = blur
        self.warp = warp
        self.image_shape = image_shape
        self.n_jobs = n_jobs
        self.progress = progress

    def _voters(self) -> int:
        check_choice(self.weights, "weights", ["uniform", "nnk"])
        k = self.n_neighbors
        k = (10 if self.weights == "nnk" else 4) if k is None else k
        if check_count(k, "n_neighbors") > check_count(self.n_candidates, "n_candidates"):
            raise ValueError(f"n_neighbors={k} is more than n_candidates={self.n_candidates}.")
        return k

    def _blurred(self, table: Array) -> Array:
        """Blur each image by two small matrix products, which is far quicker than filtering."""
        if self._blur == 0:
            return table
        down, across = (
            ndimage.gaussian_filter1d(np.eye(size, dtype=np.float32), self._blur, mode="constant")
            for size in self.image_shape_
        )
        out = np.empty(table.shape, np.float32)
        for piece in pieces(len(table), 256 * table.shape[1]):
            scaled = np.asarray(table[piece] / np.float64(self._peak or 1), np.float32)
            out[piece] = (down @ scaled.reshape(-1, *self.image_shape_) @ across).reshape(
                len(scaled), -1
            )
        return out

    @atomic
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Store the images and their labels.

        Parameters
        ----------
        X : array-like of shape (n, height, width) or (n, height · width)
            The training images.
        y : array-like of shape (n,)
            Their class labels.

        Returns
        -------
        self
            The fitted classifier.
        """
        self._voters()
        check_number(self.alpha, "alpha")
        table, self.image_shape_ = _flat(X, "X", _checked_shape(self.image_shape))
        self._fit_input(X if _is_flat(X) else table)
        self._rows = dense_rows(kept_rows(table))
        self._peak, self._blur = _peak(self._rows), check_number(self.blur, "blur", 0, 1000)
        _Matcher(self._rows, self.image_shape_, self.model, self.warp, self.n_jobs)
        self.classes_, self._targets = encode(checked_labels(y, len(table)))
        self._index = Index(self._blurred(self._rows), copy=False, n_jobs=self.n_jobs)
        return self

    def _neighbors(
        self, X: ArrayLike | None, k: int, alpha: float | None
    ) -> Iterator[tuple[Floats, Ints, Floats | None]]:
        check_is_fitted(self)
        table = self._rows
        if X is not None:
            if _is_flat(X):
                self._queries(X)
            table = _flat(X, "X", self.image_shape_)[0]
        searcher = searcher_of(self._index)._replace(n_jobs=self.n_jobs)
        queries = Queries(None if X is None else self._blurred(table), "X", progress=self.progress)
        available = searcher.available(queries)
        if alpha is not None:
            k = Setting(k, "gaussian", "local", alpha).capped(available).n_neighbors
        count = min(max(self.n_candidates, searcher.checked_count(k, queries)), available)
        matcher = _Matcher(self._rows, self.image_shape_, self.model, self.warp, self.n_jobs)
        if alpha is None:
            for piece, (_, candidates) in searcher.each_nearest(queries, count):
                yield matcher.nearest(table[piece], candidates, k, self._peak)
            return
        for piece, (_, candidates) in each_candidates(searcher, queries, count):
            chosen = self._nearest_by_value(matcher, table[piece], candidates, k)
            yield matcher.nearest(table[piece], chosen, k, self._peak, alpha)

    def _nearest_by_value(
        self, matcher: _Matcher, queries: Array, candidates: Ints, k: int
    ) -> Ints:
        """Return each query's k nearest candidates, with a tie for the last place settled by value.

        The core gives such a tie to the earlier row, and no order of the rows may decide for NNK.
        """
        count = candidates.shape[1]
        if k == count:
            return candidates
        distances, nearest, _ = matcher.nearest(queries, candidates, k + 1, self._peak)
        if len(tied := np.flatnonzero(distances[:, k - 1] == distances[:, k])):
            distances, rows, _ = matcher.nearest(queries[tied], candidates[tied], count, self._peak)
            keys, in_tie = np.zeros(rows.shape, np.uint64), distances == distances[:, [k]]
            distinct, places = np.unique(rows[in_tie], return_inverse=True)
            keys[in_tie] = row_keys(np.c_[self._rows[distinct], self._targets[distinct]])[places]
            nearest[tied] = np.take_along_axis(rows, np.lexsort((keys, distances)), 1)[:, : k + 1]
        return np.ascontiguousarray(nearest[:, :k])

    def kneighbors(
        self, X: ArrayLike | None = None, n_neighbors: int | None = None
    ) -> tuple[Floats, Ints]:
        """Find each query's nearest training images.

        Parameters
        ----------
        X : array-like of shape (n, height, width) or (n, height · width), default=None
            The query images. With None, each training image is a query and is left out of its own
            neighbours.
        n_neighbors : int, default=None
            A number to use in place of the estimator's.

        Returns
        -------
        distances, indices : ndarray of shape (n, n_neighbors)
            The deformation distances and the positions of the nearest images, with the nearest
            first.
        """
        k = self._voters() if n_neighbors is None else n_neighbors
        distances, indices, _ = zip(*self._neighbors(X, k, None), strict=True)
        return np.vstack(distances), np.vstack(indices)

    def predict_proba(self, X: ArrayLike | None) -> Floats:
        """Return each class's share of the vote for each query.

        Parameters
        ----------
        X : array-like of shape (n, height, width) or (n, height · width)
            The query images. With None, each training image is a query and is left out of its own
            neighbours.

        Returns
        -------
        ndarray of shape (n, n_classes)
            The shares, with the columns in the order of `classes_`.
        """
        k, parts = self._voters(), []
        alpha = check_number(self.alpha, "alpha") if self.weights == "nnk" else None
        for _, indices, weights in self._neighbors(X, k, alpha):
            if weights is None:
                # Too slight a preference for the nearer to do more than break ties.
                weights = np.broadcast_to(1 + 1e-9 * 0.5 ** np.arange(k), indices.shape)
            parts.append(vote_shares(self._targets[indices], weights, len(self.classes_)))
        return np.vstack(parts)

    def predict(self, X: ArrayLike | None) -> Array:
        """Predict the class of each query.

        Parameters
        ----------
        X : array-like of shape (n, height, width) or (n, height · width)
            The query images. With None, each training image is a query and is left out of its own
            neighbours.

        Returns
        -------
        ndarray of shape (n,)
            The class with the largest share of the vote.
        """
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.three_d_array = False, True
        return tags
