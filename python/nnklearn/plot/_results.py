"""Pictures of a model or a test over a whole data set."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy.stats import binomtest
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from nnklearn._analysis.distance.power_law import fit_power_law
from nnklearn._analysis.drift.two_sample import TwoSampleTest
from nnklearn._analysis.leave_one_out import LeaveOneOut
from nnklearn._data.rows import TableLike
from nnklearn._data.targets import checked_labels
from nnklearn._util.checks import check_count, check_number
from nnklearn.plot._canvas import add_legend, axes


def risk_curve(result: LeaveOneOut, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the leave-one-out error, with its confidence interval, against `n_neighbors`.

    Parameters
    ----------
    result : LeaveOneOut
        The result of `leave_one_out` for a list of `n_neighbors`.
    label : str, default=None
        A name for this curve in the legend.
    ax : Axes, default=None
        The Axes to draw on. None makes a new figure.

    Returns
    -------
    Axes
        The Axes that was drawn on.
    """
    sizes = np.atleast_1d(result.n_neighbors)
    order = np.argsort(sizes)
    ax = axes(ax)
    (line,) = ax.plot(sizes[order], np.atleast_1d(result.risk)[order], marker="o", markersize=4)
    low, high = np.atleast_2d(result.interval)[order].T
    ax.fill_between(sizes[order], low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    risk = "mean squared error" if result.classes is None else "error rate"
    ax.set(xscale="log", xlabel="n_neighbors", ylabel=f"leave-one-out {risk}")
    ax.xaxis.set_major_formatter("{x:g}")
    if label is not None:
        line.set_label(str(label))
        add_legend(ax)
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
    """Draw a model's accuracy on several data sets against their `dataset_distance`.

    The curve of `fit_power_law` is drawn through the points, as in figure 1 of Shekkizhar and
    Ortega.

    Parameters
    ----------
    distances, accuracies : array-like of shape (n_sets,)
        Each set's distance, and the model's accuracy on it.
    groups : array-like of shape (n_sets,), default=None
        A name for each set's kind of shift. Sets of one kind get the same colour.
    stds : array-like of shape (n_sets,), default=None
        A number for each set that sets the size of its point, such as the `std` of its distance.
    clean_accuracy : float, default=None
        The accuracy on unshifted data, which is drawn as a dashed line.
    ax : Axes, default=None
        The Axes to draw on. None makes a new figure.

    Returns
    -------
    Axes
        The Axes that was drawn on.
    """
    law = fit_power_law(distances, accuracies)
    x, y = np.asarray(distances, float), np.asarray(accuracies, float)
    names = np.full(len(x), "data sets") if groups is None else np.asarray(groups)
    sizes = np.ones(len(x)) if stds is None else np.asarray(stds, float)
    if not names.shape == sizes.shape == x.shape:
        raise ValueError("groups and stds must each have one value for each distance.")
    ax = axes(ax)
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
    add_legend(ax)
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
    """Draw how often a classifier's prediction is right, against the probability that it gave.

    If the probabilities are calibrated, the points lie on the diagonal. The vertical bars are 95%
    confidence intervals.

    Parameters
    ----------
    classifier : fitted classifier with `predict_proba` and one output
        The classifier to check.
    X : array-like, frame or sparse matrix of shape (n_rows, n_columns)
        Rows that the classifier was not fitted on.
    y : array-like of shape (n_rows,)
        Their true labels.
    n_bins : int, default=10
        The largest number of points to draw. The rows are shared about equally among the points.
    label : str, default=None
        A name for this curve in the legend.
    ax : Axes, default=None
        The Axes to draw on. None makes a new figure.

    Returns
    -------
    Axes
        The Axes that was drawn on.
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

    ax = axes(ax, (4.4, 4))
    (line,) = ax.plot(mean, share, marker="o", markersize=4)
    ax.vlines(mean, low, high, color=line.get_color(), alpha=0.5)
    ax.axline((1, 1), slope=1, color="0.6", linestyle="--", linewidth=1)
    ax.set(xlabel="probability of the predicted class", ylabel="share that is right")
    if label is not None:
        line.set_label(str(label))
        add_legend(ax)
    return ax


def importances(model: BaseEstimator, *, n_columns: int = 15, ax: Axes | None = None) -> Axes:
    """Draw a bar for each of the columns that count most in a model's learned distance.

    Parameters
    ----------
    model : fitted AutoNNKClassifier, AutoNNKRegressor or LearnedMetric
        The model whose `feature_importances_` are drawn.
    n_columns : int, default=15
        The largest number of columns to draw.
    ax : Axes, default=None
        The Axes to draw on. None makes a new figure.

    Returns
    -------
    Axes
        The Axes that was drawn on.
    """
    check_is_fitted(model)
    if not hasattr(model, "feature_importances_"):
        raise ValueError(f"{type(model).__name__} learns no metric, so it has no importances.")
    shares = model.feature_importances_
    order = np.argsort(-shares, kind="stable")[: check_count(n_columns, "n_columns")]
    names = getattr(model, "feature_names_in_", np.arange(len(shares)))[order]
    ax = axes(ax, (6, 1 + 0.25 * len(order)))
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
    """Draw a bar for each of the columns that moved most between two data sets.

    The title gives the test's p-value, and the positions of the rows that are most responsible.

    Parameters
    ----------
    result : TwoSampleTest
        The result of `two_sample_test`.
    n_columns : int, default=12
        The largest number of columns to draw.
    n_rows : int, default=6
        How many rows of each set to name in the title.
    level : float, default=0.05
        The significance level. A column is coloured only if its p-value is at most this, and rows
        are named only if the whole test's p-value is.
    ax : Axes, default=None
        The Axes to draw on. None makes a new figure.

    Returns
    -------
    Axes
        The Axes that was drawn on.
    """
    shown, named = slice(check_count(n_columns, "n_columns")), check_count(n_rows, "n_rows")
    level = check_number(level, "level", 0, 1, ends="(]")
    names, pvalues = result.columns[shown], result.column_pvalues[shown]
    ax = axes(ax, (6, 1.6 + 0.25 * len(names)))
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
