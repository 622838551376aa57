"""Draw the manual's pictures into the folder given. This needs the plot extra."""

import contextlib
import doctest
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

from nnklearn import Index, KNeighborsClassifier, NNKClassifier, leave_one_out, nnk_neighbors, plot

folder, docs = Path(sys.argv[1]), Path(__file__).resolve().parents[1] / "docs"

for page in ("auto-tutorial.md", "distance-and-drift.md"):  # These save their own.
    with contextlib.chdir(folder):
        text = (docs / page).read_text("utf-8").replace("```", "")
        doctest.run_docstring_examples(text, {}, optionflags=doctest.ELLIPSIS)

rng = np.random.default_rng(4)
clump, scattered = rng.normal([1, 0.1], 0.2, (9, 2)), rng.uniform(-2.2, 2.2, (26, 2))
X = np.vstack([clump, scattered[np.hypot(*scattered.T) > 0.9]])
figure, (left, right) = plt.subplots(1, 2, figsize=(7.6, 3.3), layout="constrained")
nearest = X[Index(X).search([[0, 0]], 5).indices[0]]
found = nnk_neighbors(X, [[0, 0]], n_neighbors=14)
kept = found.weights[0] > 0
corners, weights = X[found.indices[0, kept]], found.weights[0, kept]
panels = (
    (left, "kNN: the 5 nearest rows lie on one side", "C0", nearest, np.full(5, 0.2)),
    (right, "NNK: a polytope of rows surrounds the query", "C1", corners, weights),
)
for ax, title, colour, rows, shares in panels:
    ax.scatter(*X.T, s=16, color="0.7")
    for row, share in zip(rows, shares, strict=True):
        ax.plot([0, row[0]], [0, row[1]], color=colour, linewidth=0.5 + 7 * share)
    ax.scatter(*rows.T, s=45, color=colour, zorder=2)
    ax.scatter(0, 0, s=170, marker="*", color="black", zorder=3)
    ax.annotate("query", (0, 0), (-40, -15), textcoords="offset points")
    ax.set(xlim=(-2, 2), ylim=(-1.9, 1.3), xticks=[], yticks=[], aspect="equal")
    ax.set_title(title, fontsize=11)
right.fill(*corners[np.argsort(np.arctan2(*corners.T))].T, color="C1", alpha=0.2)
figure.savefig(folder / "knn_and_nnk.png", dpi=100)

ax = plot.polytope(
    X, [0, 0], n_neighbors=14, ax=plt.subplots(figsize=(4.6, 4.6), layout="tight")[1]
)
ax.set(xticks=[], yticks=[])
ax.figure.savefig(folder / "polytope.png", dpi=100)

digits, sizes = load_digits(), [1, 2, 3, 5, 10, 20, 50, 100]
X, y, ax = digits.data, digits.target, plt.subplots(figsize=(6, 3.4), layout="tight")[1]
for label, model in [("kNN", KNeighborsClassifier()), ("NNK", NNKClassifier())]:
    plot.risk_curve(leave_one_out(model, X, y, n_neighbors=sizes), label=label, ax=ax)
ax.figure.savefig(folder / "risk_curve.png", dpi=100)

why = NNKClassifier().fit(X[:1000], y[:1000]).explain(X[1500:1501])
plot.explanation(why, digits.images, digits.images[1500], n_images=6).figure.savefig(
    folder / "explanation.png", dpi=90
)
