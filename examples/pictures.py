"""Draw the manual's pictures into the folder given. Needs pandas and the plot extra."""

import contextlib
import doctest
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

from nnklearn import KNeighborsClassifier, NNKClassifier, leave_one_out, plot

folder, docs = Path(sys.argv[1]), Path(__file__).resolve().parents[1] / "docs"

for page in ("auto-tutorial.md", "distance-and-drift.md"):  # These save their own.
    with contextlib.chdir(folder):
        doctest.run_docstring_examples((docs / page).read_text("utf-8").replace("```", ""), {})

rng = np.random.default_rng(4)
clump, scattered = rng.normal([1, 0.1], 0.2, (9, 2)), rng.uniform(-2.2, 2.2, (26, 2))
X = np.vstack([clump, scattered[np.hypot(*scattered.T) > 0.9]])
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
