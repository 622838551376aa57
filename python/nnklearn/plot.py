"""Pictures of polytopes, explanations and results. Needs the plot extra (matplotlib).

Each function draws on `ax`, or on a new Axes, and returns it. Labels are drawn as plain text.
"""

from __future__ import annotations

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy.stats import binomtest
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from nnklearn._analysis.distance.power_law import fit_power_law
from nnklearn._analysis.drift.two_sample import TwoSampleTest
from nnklearn._analysis.leave_one_out import LeaveOneOut
from nnklearn._data.rows import TableLike, dense_values
from nnklearn._data.targets import checked_labels
from nnklearn._estimators.nnk.supervised import Explanation
from nnklearn._learn.auto.explain import AutoExplanation
from nnklearn._nnk.pipeline import nnk_neighbors
from nnklearn._nnk.setting import Bandwidth, Kernel
from nnklearn._util.checks import check_count, check_number

__all__ = [
    "accuracy_against_distance",
    "breakdown",
    "drift",
    "explanation",
    "importances",
    "polytope",
    "reliability",
    "risk_curve",
]


def _axes(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def _legend(ax: Axes) -> None:
    # matplotlib would hide a label that starts with "_", and typeset one with "$" as mathematics.
    named = [a for a in (*ax.lines, *ax.collections) if not str(a.get_label()).startswith("_child")]
    legend = ax.legend(named, ["label"] * len(named), fontsize="small")
    for text, artist in zip(legend.get_texts(), named, strict=True):
        text.set(text=artist.get_label(), parse_math=False, usetex=False)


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

    ax = _axes(ax)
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
    _legend(ax)
    return ax


def risk_curve(result: LeaveOneOut, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the risk and its interval against k.

    Parameters
    ----------
    result : LeaveOneOut
        From `leave_one_out` with a list of `n_neighbors`.
    label : str, default=None
        For the legend.
    ax : Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    Axes
    """
    sizes = np.atleast_1d(result.n_neighbors)
    order = np.argsort(sizes)
    ax = _axes(ax)
    (line,) = ax.plot(sizes[order], np.atleast_1d(result.risk)[order], marker="o", markersize=4)
    low, high = np.atleast_2d(result.interval)[order].T
    ax.fill_between(sizes[order], low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    risk = "mean squared error" if result.classes is None else "error rate"
    ax.set(xscale="log", xlabel="n_neighbors", ylabel=f"leave-one-out {risk}")
    ax.xaxis.set_major_formatter("{x:g}")
    if label is not None:
        line.set_label(str(label))
        _legend(ax)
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
    ax = _axes(ax, (1.1 * count + 1.5, 1.7))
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
    ax = _axes(ax, (6, 1.2 + 0.25 * (min(len(by_column), count) + min(len(by_row), count) + 2)))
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


def accuracy_against_distance(
    distances: ArrayLike,
    accuracies: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    stds: ArrayLike | None = None,
    clean_accuracy: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw accuracy against `dataset_distance`, and `fit_power_law`: the paper's figure 1.

    Parameters
    ----------
    distances, accuracies : array-like of shape (n_sets,)
    groups : array-like of shape (n_sets,), default=None
        Each point's kind of shift.
    stds : array-like of shape (n_sets,), default=None
        Each point's size.
    clean_accuracy : float, default=None
        Drawn as a dashed line.
    ax : Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    Axes
    """
    law = fit_power_law(distances, accuracies)
    x, y = np.asarray(distances, float), np.asarray(accuracies, float)
    names = np.full(len(x), "data sets") if groups is None else np.asarray(groups)
    sizes = np.ones(len(x)) if stds is None else np.asarray(stds, float)
    if not names.shape == sizes.shape == x.shape:
        raise ValueError("groups and stds need one value for each distance.")
    ax = _axes(ax)
    for name in dict.fromkeys(names.tolist()):
        mine = names == name
        ax.scatter(
            x[mine],
            y[mine],
            s=8 + 60 * sizes[mine] / (sizes.max() or 1),
            label=str(name),
            alpha=0.8,
        )
    grid = np.linspace(x.min(), x.max(), 100)
    ax.plot(grid, law.predict(grid), color="black", linewidth=1, label="power law")
    if clean_accuracy is not None:
        ax.axhline(clean_accuracy, color="0.4", linestyle="--", linewidth=1, label="clean")
    ax.set(xlabel="distance", ylabel="accuracy")
    _legend(ax)
    return ax


def reliability(
    classifier: BaseEstimator,
    X: TableLike,
    y: ArrayLike,
    *,
    n_bins: int = 10,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw how often the likeliest class is right, against the probability that it was given.

    Calibrated probabilities lie on the diagonal. The bars are 95% intervals.

    Parameters
    ----------
    classifier : fitted classifier with `predict_proba` and one output
    X : array-like, frame or sparse matrix of shape (n_rows, n_columns)
        Rows that it was not fitted on.
    y : array-like of shape (n_rows,)
    n_bins : int, default=10
        The most points to draw. Each stands for about as many rows.
    label : str, default=None
        For the legend.
    ax : Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    Axes
    """
    shares = np.linspace(0, 1, check_count(n_bins, "n_bins") + 1)[1:-1]
    probabilities = classifier.predict_proba(X)
    if isinstance(probabilities, list):
        raise ValueError("The classifier has several outputs, and only one can be drawn.")
    claimed = probabilities.max(axis=1)
    right = classifier.classes_[probabilities.argmax(axis=1)] == checked_labels(y, len(claimed))
    bins = np.searchsorted(np.quantile(claimed, shares), claimed)
    points = []
    for members in (bins == number for number in np.unique(bins)):
        test = binomtest(int(right[members].sum()), int(members.sum()))
        points.append((claimed[members].mean(), test.statistic, *test.proportion_ci()))
    mean, share, low, high = np.transpose(points)

    ax = _axes(ax, (4.4, 4))
    (line,) = ax.plot(mean, share, marker="o", markersize=4)
    ax.vlines(mean, low, high, color=line.get_color(), alpha=0.5)
    ax.axline((1, 1), slope=1, color="0.6", linestyle="--", linewidth=1)
    ax.set(xlabel="probability of the predicted class", ylabel="share that is right")
    if label is not None:
        line.set_label(str(label))
        _legend(ax)
    return ax


def importances(model: BaseEstimator, *, n_columns: int = 15, ax: Axes | None = None) -> Axes:
    """Draw the columns with the largest share in a learned metric, as bars.

    Parameters
    ----------
    model : fitted AutoNNKClassifier, AutoNNKRegressor or LearnedMetric
    n_columns : int, default=15
        The most columns to draw.
    ax : Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    Axes
    """
    check_is_fitted(model)
    if not hasattr(model, "feature_importances_"):
        raise ValueError(f"{type(model).__name__} learns no metric, so it has no importances.")
    shares = model.feature_importances_
    order = np.argsort(-shares, kind="stable")[: check_count(n_columns, "n_columns")]
    names = getattr(model, "feature_names_in_", np.arange(len(shares)))[order]
    ax = _axes(ax, (6, 1 + 0.25 * len(order)))
    ax.barh(range(len(order)), shares[order])
    ax.set_yticks(range(len(order)), list(map(str, names)), parse_math=False, usetex=False)
    ax.set(ylim=(len(order) - 0.4, -0.6), xlabel="share in the metric")
    return ax


def drift(
    result: TwoSampleTest,
    *,
    n_columns: int = 12,
    n_rows: int = 6,
    level: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """Draw the columns that moved most as bars, under the p-value and the most responsible rows.

    Parameters
    ----------
    result : TwoSampleTest
        From `two_sample_test`.
    n_columns : int, default=12
        The most columns to draw.
    n_rows : int, default=6
        How many rows of each set to name.
    level : float, default=0.05
        Columns are coloured, and rows named, only if their p-value is at most this.
    ax : Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    Axes
    """
    shown, named = slice(check_count(n_columns, "n_columns")), check_count(n_rows, "n_rows")
    level = check_number(level, "level", 0, 1, ends="(]")
    names, pvalues = result.columns[shown], result.column_pvalues[shown]
    ax = _axes(ax, (6, 1.6 + 0.25 * len(names)))
    colours = ["C3" if pvalue <= level else "0.7" for pvalue in pvalues]
    bars = ax.barh(range(len(names)), result.column_scores[shown], color=colours)
    ax.bar_label(bars, [f"p = {p:.2g}" if p <= level else "" for p in pvalues], padding=3)
    ax.set_yticks(range(len(names)), list(map(str, names)), parse_math=False, usetex=False)
    ax.set(ylim=(len(names) - 0.4, -0.6), xlabel="score of the shift", xmargin=0.2)
    lines = [f"p = {result.pvalue:.2g}"]
    if result.pvalue <= level:
        for name, rows in (("X", result.rows), ("the reference", result.reference_rows)):
            lines.append(f"Rows of {name}: {', '.join(map(str, rows[:named]))}")
    ax.set_title("\n".join(lines), fontsize="medium", loc="left")
    return ax
