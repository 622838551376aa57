"""The trees of format 5, with the answers that they give. All else is saved as in format 4.

Run as a script when that format was new, it wrote version_5.pickle.gz. That stands for what users
have stored, so it is never written again.
"""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import nnklearn as nk

FILE = Path(__file__).parent / "version_5.pickle.gz"


def sample():
    """Return a table with categories and missing values, its targets, and some queries.

    Only the trees can learn the first term of the targets.
    """
    random = np.random.RandomState(7)
    x, few, many = random.normal(size=340), random.randint(7, size=340), np.arange(340) % 68
    y = 4.0 * ((x > 0.2) == (few % 3 == 0)) + random.normal(size=68)[many]
    X = pd.DataFrame({"x": np.where(x > 1.5, np.nan, x), "few": np.array([*"abcdefg"])[few]})
    X["many"] = pd.Categorical(many)
    return X[:300], y[:300], X[300:]


def answers(model):
    why = model.explain(Q := sample()[2])
    outputs = model.predict_proba(Q) if hasattr(model, "classes_") else model.predict(Q)
    return {"outputs": outputs, "by_column": why.by_column}


if __name__ == "__main__":
    X, y, _ = sample()
    models = {
        "values": nk.AutoNNKRegressor(random_state=0).fit(X, y),
        "classes": nk.AutoNNKClassifier(random_state=0).fit(X, np.digitize(y, [0, 3])),
    }
    with gzip.open(FILE, "xb") as file:
        pickle.dump(
            {name: (pickle.dumps(own, 4), answers(own)) for name, own in models.items()}, file, 4
        )
