"""Models of a frame whose every column later releases read in another way, with their answers.

Run as a script at commit 42b8f91, it wrote release_42b8f91_readings.pickle.gz. That stands for what
users have stored, so it is never written again. It was written with the oldest versions that the
package declares.
"""

import gzip
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from saved.make_release_42b8f91 import plain

import nnklearn as nk

FILE = Path(__file__).parent / "release_42b8f91_readings.pickle.gz"


def sample():
    """Return the training rows, their targets, and queries that also hold new spellings."""
    random, count = np.random.RandomState(37), 90

    def with_some(values, others):
        return np.where(random.rand(count) < 0.2, random.choice(others, count), values)

    level, seconds = random.uniform(0.5, 5, count), random.randint(3000, 4200, count)
    days = np.datetime64("2020-01-01") + random.permutation(900)[:count]
    X = pd.DataFrame(
        {
            "line": np.arange(count),
            "gene": random.choice(["AA", "Aa", "aa", "BB", "bb"], count),
            "version": random.choice(["2.1", "2.10", "2.9"], count),
            "mark": np.where(random.rand(count) < 0.5, "*", None),
            "level": with_some([f"{value:.2f}" for value in level], ["<0.5", "n/a"]),
            "price": with_some([f"${100 * value:.2f}" for value in level], ["ask", "n/a"]),
            "finish": [
                f"1:{s // 60 - 60:02}:{s % 60:02}" if s >= 3600 else f"{s // 60}:{s % 60:02}"
                for s in seconds
            ],
            "closed": with_some(days.astype(str), ["never", ""]),
            "dose": pd.Categorical([f"{n % 40}.5" for n in random.permutation(count)]),
            "state": with_some(random.choice(["NY", "SD"], count), ["3.1", None]),
        }
    )
    y = level + seconds / 300 + X.line / 30 + X.gene.str.count("[AB]") + (X.version == "2.9")
    Q = X[:12].copy()
    Q.loc[:1, "level"], Q.loc[:1, "state"] = ["<0.2", "inf"], ["ND", "3.10"]
    Q.loc[2, "gene"] = "Bb"
    return X, y.to_numpy(), Q


def models():
    X, y, _ = sample()
    return {
        "auto": nk.AutoNNKRegressor(random_state=0).fit(X, y),
        "metric": nk.LearnedMetric(random_state=0).fit(X, y),
        "outliers": nk.NNKOutlierDetector(9).fit(X),
        "imputer": nk.NNKImputer(n_neighbors=9, add_indicator=True).fit(X),
    }


def answers(model):
    found = {"kinds": [(summary.kind, summary.gaps) for summary in model.columns_]}
    with warnings.catch_warnings(action="ignore"):
        for name in ("predict", "transform", "score_samples"):
            if hasattr(model, name):
                found[name] = getattr(model, name)(sample()[2])
    return plain(found)


def stored():
    return {name: (pickle.dumps(model, 4), answers(model)) for name, model in models().items()}


if __name__ == "__main__":
    with gzip.open(FILE, "xb") as file:
        pickle.dump(stored(), file, 4)
