"""The table that the Auto estimators' tests share."""

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from nnklearn import AutoNNKClassifier, AutoNNKRegressor

KINDS = [AutoNNKClassifier, AutoNNKRegressor]


def shop(count, seed):
    """A frame, a value with more noise on the right, and its mean and deviation."""
    rng = np.random.default_rng(seed)
    x, town = rng.uniform(-2, 2, count), rng.choice(["Ayr", "Bath", "Cork"], count)
    X = pd.DataFrame({"x": x, "town": town, "noise": rng.normal(size=count), "same": 1})
    X["when"] = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(999, size=count), "D")
    X["name"] = X.index = [f"{seed}-{i}" for i in range(count)]
    X.loc[rng.random(count) < 0.1, "noise"] = None
    mean, deviation = np.where(town == "Bath", -x, x), np.where(x > 0, 1, 0.2)
    return X, mean + deviation * rng.normal(size=count), mean, deviation


def targets(kind, values):
    return np.where(values > 0, "up", "down") if kind is AutoNNKClassifier else values


def outputs(model, Q):
    return model.predict_proba(Q) if is_classifier(model) else model.predict(Q)


X, VALUES, *_ = shop(1200, 0)
Q, TRUTH, MEAN, DEVIATION = shop(1500, 1)
FEW = Q[:60]
