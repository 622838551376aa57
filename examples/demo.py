"""Classify scikit-learn's digits with NNK and with scikit-learn's kNN."""

import timeit

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

from nnklearn import NNKClassifier

X, Q, y, truth = train_test_split(*load_digits(return_X_y=True), test_size=0.5, random_state=0)

for name, model in [("NNK", NNKClassifier()), ("scikit-learn's kNN", KNeighborsClassifier())]:
    seconds = min(timeit.repeat(lambda model=model: model.fit(X, y).predict(Q), number=1))
    print(f"{name:<20} accuracy {model.score(Q, truth):.1%}   fit + predict {seconds * 1e3:.1f} ms")
