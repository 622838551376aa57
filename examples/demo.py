"""A tour in a few seconds: the gain over scikit-learn, an explained prediction, and an audit."""

import numpy as np
from sklearn.datasets import load_digits, make_classification
from sklearn.model_selection import train_test_split

import nnklearn

print("=== scikit-learn's handwritten digits: nnklearn.benchmark(X, y) ===\n")
digits = load_digits(return_X_y=True)
print(nnklearn.benchmark(*digits, random_state=0))

print("\n=== A larger, made-up table, with no labels: nnklearn.benchmark(X) ===\n")
rows, _ = make_classification(20_000, 128, n_informative=64, n_redundant=0, random_state=0)
print(nnklearn.benchmark(rows.astype(np.float32), random_state=0))

print("\n=== The training rows behind one of NNK's predictions ===\n")
X, Q, y, truth = train_test_split(*digits, random_state=0)
why = nnklearn.NNKClassifier().fit(X, y).explain(Q[:1])
print(f"The first test digit is a {truth[0]}, and NNK predicts a {why.predictions[0]}.")
print(f"It keeps {why.size[0]} of the 50 nearest training rows. These weigh most:")
for row, weight in zip(why.indices[0, :3], why.weights[0, :3], strict=True):
    print(f"  row {row:<5} is a {y[row]} and has weight {weight:.2f}")

print("\n=== An audit, after one training label in twenty has been made wrong ===\n")
rng = np.random.default_rng(0)
wrong = rng.choice(len(y), len(y) // 20, replace=False)
y[wrong] = (y[wrong] + rng.integers(1, 10, len(wrong))) % 10
listed = nnklearn.audit.suspects(X, y).indices
caught = np.isin(listed, wrong).sum()
print(f"The audit lists {len(listed)} rows, with {caught} of the {len(wrong)} wrong labels.")
