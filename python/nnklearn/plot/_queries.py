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
    """Draw a query's k nearest rows in the plane, and the polytope that NNK keeps of them.

    Parameters
    ----------
    X : array-like of shape (n_rows, 2)
    query : array-like of shape (2,)
    n_neighbors : int, default=10
        The most candidates a query gets.
    kernel : {"gaussian", "cosine", "laplacian", "precomputed"} or callable, default="gaussian"
        As in `nnk_neighbors`.
    bandwidth : {"local", "global"} or float, default="local"
        σ, as in `nnk_neighbors`.
    alpha : float, default=0.0
        The ridge.
    candidates : faiss index or fitted searcher, default=None
        In place of the exact search.
    recall : float, default=1.0
        The mean share of the nearest rows to find. Less is faster; see `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
    n_jobs : int or None, default=None
        Threads. None uses every core.
    progress : bool, default=False
        Show a progress bar.
    ax : Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    Axes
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
    """Draw a query's image beside the heaviest training images behind its prediction.

    Parameters
    ----------
    why : Explanation
        From an estimator's `explain`.
    images : array of shape (n_rows, height, width) or (n_rows, height, width, 3)
        The training rows as pictures.
    query_image : array of shape (height, width) or (height, width, 3)
    query : int, default=0
        Which of the explained queries this is.
    n_images : int, default=8
        The most training images to show.
    ax : Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    Axes
    """
    if check_count(query, "query", least=0) >= len(why.size):
        raise ValueError(f"query={query}, but only {len(why.size)} queries were explained.")
    count = min(check_count(n_images, "n_images"), int(why.size[query]))
    shown = [np.asarray(query_image), *np.asarray(images)[why.indices[query, :count]]]
    if any(image.ndim not in (2, 3) for image in shown):
        raise ValueError("Images must have a height and a width: reshape flat rows first.")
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
    """Draw an Auto prediction as a waterfall: from the baseline through columns and then rows.

    Parameters
    ----------
    why : AutoExplanation
    query : int, default=0
    output : int, default=0
        Which of several. The number that is drawn is that of `why.halves`.
    n_bars : int, default=6
        The most columns, and the most rows, to draw. The others share one bar.
    ax : Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    Axes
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
