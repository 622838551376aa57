"""Real tables with planted faults of each kind that `audit.report` looks for."""

from typing import NamedTuple

import numpy as np
import pandas as pd

SHARE = 0.01  # Of the rows, for each kind of fault; three times that for wrong labels.


class Spoiled(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    test: pd.DataFrame
    rows: dict  # For each kind, the rows that have it. A copy and its original both do.
    drifted: str


def spoiled(X, y, rng):
    """Three quarters are for training. The table's own duplicates are dropped first."""
    distinct = np.flatnonzero(~X.duplicated())
    X, y = X.iloc[distinct].reset_index(drop=True), np.unique(y[distinct], return_inverse=True)[1]
    measured = [name for name in X.select_dtypes("number") if X[name].nunique() > 20]
    X = X.astype(dict.fromkeys(measured, float))
    n = 3 * len(X) // 4
    (X, test), y, count = (X[:n].copy(), X[n:].reset_index(drop=True)), y[:n], int(SHARE * n)
    copied, near, clashing, far, leaked, *wrong = rng.permutation(n)[: 8 * count].reshape(8, -1)
    spreads, wrong, n_classes = X[measured].std(), np.concatenate(wrong), y.max() + 1

    def other(labels):
        return (labels + rng.integers(1, n_classes, len(labels))) % n_classes

    y[wrong] = other(y[wrong])
    for row in far:
        name = rng.choice(measured)
        X.loc[row, name] = X[name].median() + rng.uniform(8, 20) * spreads[name]
    jittered = X.loc[near].copy()
    jittered[measured] += rng.normal(0, 0.01, (count, len(measured))) * spreads.to_numpy()
    drifted = rng.choice(measured)
    test[drifted] += 0.3 * spreads[drifted]
    test = pd.concat([X.loc[leaked], test], ignore_index=True)
    X = pd.concat([X, X.loc[copied], jittered, X.loc[clashing]], ignore_index=True)
    y, added = np.r_[y, y[copied], y[near], other(y[clashing])], n + np.arange(3 * count)
    rows = {
        "copies": np.r_[copied, near, clashing, added],
        "conflicts": np.r_[clashing, added[2 * count :]],
        "wrong labels": np.r_[wrong, added[2 * count :]],
        "outliers": far,
        "test rows": np.arange(count),
    }
    return Spoiled(X, y, test, rows, drifted)


def with_leak(X, y, rng):
    """One more column, which is the target with some noise."""
    return X.assign(leak=y + rng.normal(0, 0.15, len(y)))
