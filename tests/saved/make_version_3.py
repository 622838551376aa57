"""The stored forms of pickle format 3. Run as a script, it wrote version_3.pickle.gz.

That file stands for what users have stored, so it is never written again. It was written with the
oldest versions that the package declares.
"""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
from saved import make_release_64bda94 as release
from saved import make_version_2 as second

import nnklearn as nk

FILE = Path(__file__).parent / "version_3.pickle.gz"
STEP = np.arange(320)
a, b, c = (STEP**2 * factor % prime / prime for factor, prime in [(7, 331), (11, 337), (5, 347)])
WORDS = ["red", "small", "house", "with", "garden", "old", "flat", "near", "river", "new", "roof"]
# A column of each kind that the reader knows.
TYPED = pd.DataFrame(
    {
        "order": STEP + 1000,
        "price": [f"${5000 * one:,.2f}" if i % 50 else "unknown" for i, one in enumerate(a)],
        "share": b,
        "town": np.array(["Ayr", "Bath", "Cork"])[STEP % 3],
        "day": [f"{1 + 5 * i % 28:02}/{1 + i % 12:02}/2021" for i in STEP],
        "moment": pd.Timestamp("2022", tz="UTC") + pd.to_timedelta(STEP**2 % 977, "h"),
        "title": [" ".join(WORDS[i * k // 7 % 11] for k in (1, 3, 8, 13, 29, 47)) for i in STEP],
        "vector": list(np.column_stack([c, c**2, 1 - c, a * c])),
    }
)
VALUES = 4.0 * ((a > 0.5) == (b > 0.5)) + c + STEP % 3  # Only the trees can learn the first term.
ASKED = TYPED[1::64].assign(share=[0.1, 0.9, np.nan, 0.3, 0.7])


def objects():
    """By name: the object, and which queries it takes."""
    typed = {
        "typed classifier": nk.AutoNNKClassifier(random_state=0).fit(TYPED, VALUES > 3),
        "typed regressor": nk.AutoNNKRegressor(random_state=0).fit(TYPED, VALUES),
        "typed outliers": nk.NNKOutlierDetector().fit(TYPED[:120]),
        "typed imputer": nk.NNKImputer().fit(TYPED[:120]),
    }
    return second.objects() | {name: (one, "typed") for name, one in typed.items()}


def answers(one, kind):
    """Arrays and lists alone, so that the file does not depend on pandas."""
    queries = ASKED if kind == "typed" else second.QUERIES[kind]
    methods = "predict", "predict_proba", "predict_set", "predict_interval", "score_samples"
    methods += "transform", "search"
    found = {name: getattr(one, name)(queries) for name in methods if hasattr(one, name)}
    if kind == "typed" and "transform" in found:
        found["transform"] = found["transform"]["share"].to_numpy()
    if isinstance(one, nk.AutoNNKClassifier | nk.AutoNNKRegressor):
        why = one.explain(queries)
        found |= {"by_column": why.by_column, "by_rows": why.by_row.sum(axis=1)}
    return {name: release.plain(value) for name, value in found.items()}


def records():
    why = nk.AutoNNKRegressor(random_state=0).fit(release.X, release.y).explain(release.Q)
    return [*release.records(), why]


if __name__ == "__main__":
    content = {
        "objects": {
            name: (pickle.dumps(one, 4), kind, answers(one, kind))
            for name, (one, kind) in objects().items()
        },
        "records": [(pickle.dumps(one, 4), release.plain(one)) for one in records()],
    }
    with gzip.open(FILE, "xb") as file:
        pickle.dump(content, file, 4)
