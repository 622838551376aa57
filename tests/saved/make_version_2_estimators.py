"""Run with commit 9fc3149: estimators whose saved state has to be converted."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import nnklearn

FILE = Path(__file__).with_name("version_2_estimators.pickle")
X = np.random.default_rng(0).normal(size=(20, 3))
FRAME, y = pd.DataFrame(X, columns=list("abc")), X[:, 0]

if __name__ == "__main__":
    models = {
        "approximate": nnklearn.NNKRegressor(5, candidates="approximate").fit(X, y),
        "with a recall": nnklearn.NNKRegressor(5, candidates="approximate", recall=0.8),
        "on an index": nnklearn.NNKRegressor(5).fit(nnklearn.Index(FRAME), y),
    }
    FILE.write_bytes(pickle.dumps(models))
