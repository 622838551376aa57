"""The three jobs in a few seconds: search, prediction with its evidence, and an audit."""

import time

import numpy as np
from sklearn import neighbors
from sklearn.datasets import load_digits
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import train_test_split

import nnklearn

rng = np.random.default_rng(0)

print("The 10 nearest of 50,000 rows of 256 random columns, for 5,000 queries")
rows, queries = np.split(rng.standard_normal((55_000, 256), np.float32), [50_000])
answers = []
for name, package in ("nnklearn", nnklearn), ("scikit-learn", neighbors):
    start = time.perf_counter()
    answers.append(package.NearestNeighbors(n_neighbors=10).fit(rows).kneighbors(queries)[1])
    print(f"  {name:<18} {time.perf_counter() - start:.2f} s")
print(f"  the same rows      {np.mean(answers[0] == answers[1]):.1%}")

print("\nscikit-learn's handwritten digits, with 5% of the training labels made wrong")
X, Q, y, truth = train_test_split(*load_digits(return_X_y=True), random_state=0)
wrong = rng.choice(len(y), len(y) // 20, replace=False)
y[wrong] = (y[wrong] + rng.integers(1, 10, len(wrong))) % 10
model = nnklearn.AutoNNKClassifier(random_state=0)
for name, one in ("nnklearn", model), ("gradient boosting", HistGradientBoostingClassifier()):
    print(f"  {name:<18} {one.fit(X, y).score(Q, truth):.1%} of the test digits right")

why = model.explain(Q[:1])
print(f"\nThe first is a {why.predictions[0]}, with probability {why.probabilities.max():.2f}:")
for row, weight in zip(why.indices[0, :3], why.weights[0, :3], strict=True):
    print(f"  training row {row:<5} is labelled {y[row]} and has weight {weight:.2f}")

listed = nnklearn.audit.suspects(X, y).indices
caught = np.isin(listed, wrong).sum()
print(f"\nThe audit lists {len(listed)} rows, with {caught} of the {len(wrong)} wrong labels.")
