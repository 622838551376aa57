"""Pictures of one query: its neighbours, and how they make its prediction."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from nnklearn._data.rows import dense_values
from nnklearn._estimators.nnk.supervised import Explanation
from nnklearn._learn.auto.explain import AutoExplanation
from nnklearn._nnk.pipeline import nnk_neighbors
from nnklearn._nnk.setting import Bandwidth, Kernel
from nnklearn._util.checks import check_count
from nnklearn.plot._canvas import add_legend, axes


def polytope(
    X: ArrayLike,
    query: ArrayLike,
    *,
    n_neighbors: int = 10,
    kernel: Kernel = "gaussian",
    bandwidth: Bandwidth = "local",
    alpha: float = 0.0,
    candidates: object = None,
    recall: float = 1.0,
    device: str = "cpu",
    n_jobs: int | None = None,
    progress: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw a query's nearest rows in the plane, and the polytope that NNK keeps of them.

    The polytope is made of the rows that get any weight. Each is joined to the query and labelled
    with its weight.

    Parameters
    ----------
    X : array-like of shape (n_rows, 2)
        The rows, which must have two columns.
    query : array-like of shape (2,)
        The query.
    n_neighbors : int, default=10
        How many of the nearest rows NNK chooses among. These are called a query's candidates.
    kernel : {"gaussian", "cosine", "laplacian", "precomputed"} or callable, default="gaussian"
        The measure of similarity between two rows. See `nnk_neighbors`.
    bandwidth : {"local", "global"} or float, default="local"
        The width σ of the kernel. See `nnk_neighbors`.
    alpha : float, default=0.0
        The strength of a ridge penalty on the weights. At 0 they interpolate between the
        neighbours, and a larger value spreads them more evenly.
    candidates : faiss index or fitted searcher, default=None
        Another library's search over the same rows, to use in place of the exact search.
    recall : float, default=1.0
        The share of the true nearest rows that the search must find, on average. At 1 the search is
        exact, and a lower value makes it faster. See `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
        Where the search runs.
    n_jobs : int or None, default=None
        The number of threads. None uses every core.
    progress : bool, default=False
        Whether to show a progress bar.
    ax : Axes, default=None
        The Axes to draw on. None makes a new figure.

    Returns
    -------
    Axes
        The Axes that was drawn on.
    """
    rows = dense_values(X, "X")
    if rows.shape[1] != 2:
        raise ValueError(f"X must have 2 columns to be drawn, not {rows.shape[1]}.")
    point = dense_values(np.reshape(query, (1, -1)), "query", width=2)[0]
    found = nnk_neighbors(
        rows,
        [point],
        n_neighbors=n_neighbors,
        kernel=kernel,
        bandwidth=bandwidth,
        alpha=alpha,
        candidates=candidates,
        recall=recall,
        device=device,
        n_jobs=n_jobs,
        progress=progress,
    )
    near, weights = rows[found.indices[0]], found.weights[0]
    corners, weights = near[weights > 0], weights[weights > 0]
    offsets = corners - point

    ax = axes(ax)
    ax.scatter(rows[:, 0], rows[:, 1], s=14, color="0.7")
    ax.fill(*corners[np.argsort(np.arctan2(offsets[:, 1], offsets[:, 0]))].T, color="C1", alpha=0.2)
    ax.scatter(
        near[:, 0],
        near[:, 1],
        s=130,
        facecolors="none",
        edgecolors="C0",
        label=f"kNN: {len(near)} rows",
    )
    ax.scatter(corners[:, 0], corners[:, 1], s=45, color="C1", label=f"NNK: {len(corners)} rows")
    ax.scatter(point[0], point[1], s=130, marker="*", color="black", label="query", zorder=3)
    for corner, weight in zip(corners, weights, strict=True):
        ax.plot(*np.array([point, corner]).T, color="C1", linewidth=0.5 + 6 * weight, zorder=1)
        ax.annotate(f"{weight:.2f}", corner, (8, 6), textcoords="offset points", fontsize="small")
    margin = 1.5 * np.linalg.norm(near - point, axis=1).max() or 1
    ax.set(xlim=(point[0] - margin, point[0] + margin), ylim=(point[1] - margin, point[1] + margin))
    ax.set_aspect("equal")
    add_legend(ax)
    return ax


def explanation(
    why: Explanation,
    images: ArrayLike,
    query_image: ArrayLike,
    *,
    query: int = 0,
    n_images: int = 8,
    ax: Axes | None = None,
) -> Axes:
    """Draw a query's image beside the training images that weigh most in its prediction.

    Parameters
    ----------
    why : Explanation
        The result of an estimator's `explain`.
    images : array of shape (n_rows, height, width) or (n_rows, height, width, 3)
        The picture of each training row.
    query_image : array of shape (height, width) or (height, width, 3)
        The picture of the query.
    query : int, default=0
        The position of this query among those that were explained.
    n_images : int, default=8
        The largest number of training images to show.
    ax : Axes, default=None
        The Axes to draw on. None makes a new figure.

    Returns
    -------
    Axes
        The Axes that was drawn on.
    """
    if check_count(query, "query", least=0) >= len(why.size):
        raise ValueError(f"query={query}, but only {len(why.size)} queries were explained.")
    count = min(check_count(n_images, "n_images"), int(why.size[query]))
    shown = [np.asarray(query_image), *np.asarray(images)[why.indices[query, :count]]]
    if any(image.ndim not in (2, 3) for image in shown):
        raise ValueError("Each image must have a height and a width, so reshape flat rows first.")
    low = min(float(image.min()) for image in shown)
    high = max(float(image.max()) for image in shown)

    def text(value: ArrayLike) -> str:
        return str(value) if why.probabilities is not None else str(np.round(np.asarray(value), 3))

    captions = [f"query\n→ {text(why.predictions[query])}"]
    captions += [f"{why.weights[query, i]:.2f}\n{text(why.labels[query, i])}" for i in range(count)]
    ax = axes(ax, (1.1 * count + 1.5, 1.7))
    for place, (image, caption) in enumerate(zip(shown, captions, strict=True)):
        left = 1.1 * place + 0.3 * (place > 0)
        scaled = (image.astype(float) - low) / (high - low or 1)
        ax.imshow(scaled, cmap="gray", vmin=0, vmax=1, extent=(left, left + 1, 0, 1))
        ax.text(left + 0.5, -0.06, caption, ha="center", va="top", parse_math=False, usetex=False)
    ax.set(xlim=(0, 1.1 * count + 1.3), ylim=(-0.5, 1))
    ax.set_axis_off()
    return ax


def breakdown(
    why: AutoExplanation,
    query: int = 0,
    *,
    output: int = 0,
    n_bars: int = 6,
    ax: Axes | None = None,
) -> Axes:
    """Draw how an Auto estimator reached one prediction, as a waterfall chart.

    The bars lead from the baseline to the prediction. They show first what each column added, and
    then what each neighbouring row added. The quantity that is drawn is the one that `why.halves`
    gives.

    Parameters
    ----------
    why : AutoExplanation
        The result of an Auto estimator's `explain`.
    query : int, default=0
        The position of the query among those that were explained.
    output : int, default=0
        Which output to draw, if there are several.
    n_bars : int, default=6
        The largest number of columns, and of rows, that get a bar of their own. The others share
        one.
    ax : Axes, default=None
        The Axes to draw on. None makes a new figure.

    Returns
    -------
    Axes
        The Axes that was drawn on.
    """
    end, by_column, by_row, subject = why.halves(query, output=output)
    assert why.row_labels is not None
    halves = ("columns", by_column, why.column_names), ("rows", by_row, why.row_labels[query])
    names, count = list[str](), check_count(n_bars, "n_bars")
    ax = axes(ax, (6, 1.2 + 0.25 * (min(len(by_column), count) + min(len(by_row), count) + 2)))
    ax.use_sticky_edges = False
    ax.axvline(end, color="gray", linewidth=1, label="baseline")
    for half, parts, labels in halves:
        largest, others = np.split(np.argsort(-np.abs(parts), kind="stable"), [count])
        steps = np.append(parts[largest], [parts[others].sum()][: len(others)])
        places, starts = len(names) + np.arange(len(steps)), end + steps.cumsum() - steps
        ax.barh(places, steps, left=starts, label=f"by its {half}")
        names += [*(str(labels[at]) for at in largest), f"the other {half}"][: len(steps)]
        end += steps.sum()
    ax.axvline(end, color="black", linewidth=1, linestyle="--", label="prediction")
    ax.set_yticks(range(len(names)), names, parse_math=False, usetex=False)
    ax.set_xlabel(subject, parse_math=False, usetex=False)
    ax.invert_yaxis()
    ax.legend(fontsize="small")
    return ax
