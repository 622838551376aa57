"""Every estimator and every saved form of format 4, with the answers that they give.

Run as a script when that format was new, it wrote version_4.pickle.gz. That stands for what users
have stored, so it is never written again. It was written with the oldest versions that the package
declares.
"""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
from saved import make_release_42b8f91 as latest
from saved import make_release_42b8f91_readings as readings
from saved.make_release_42b8f91_converted import converted

import nnklearn as nk

FILE = Path(__file__).parent / "version_4.pickle.gz"


def other_fields():
    """Return a frame with the kinds of column that the samples lack."""
    random = np.random.RandomState(4)
    words = ["red", "green", "old", "new", "house", "flat", "barn", "garden", "roof", "door"]
    return latest.SAMPLES["small table"].X.assign(
        id=np.arange(48),
        note=[" ".join(random.choice(words, 6)) for _ in range(48)],
        vector=list(random.normal(size=(48, 3))),
    )


# These two hold every kind of field, and are smaller than the models that learn a metric.
READERS = "outliers", "imputer"


def embeddings():
    """Return rows of varying length, which the outlier detector compares by their angles."""
    random = np.random.RandomState(5)
    topics = random.normal(size=(5, 32))
    rows = random.normal(topics[random.randint(5, size=105)]) * random.lognormal(0, 0.4, (105, 1))
    return rows.astype(np.float32)


def old_readings():
    """Open the release's models of a frame that is now read otherwise, and save them again.

    They keep the answers that the release gave.
    """
    with gzip.open(readings.FILE) as file:
        saved = {name: entry for name, entry in pickle.load(file).items() if name in READERS}
    return {name: (pickle.dumps(pickle.loads(old), 4), said) for name, (old, said) in saved.items()}


def dated():
    """Return a table whose values rise with its dates, and queries from after those."""
    random = np.random.RandomState(6)
    X = pd.DataFrame({"day": pd.date_range("2020", periods=70), "x": random.normal(size=70)})
    return X[:60], np.arange(60) / 10 + np.abs(X.x[:60].to_numpy()), X[60:]


def limits(model):
    Q = dated()[2]
    return np.c_[model.predict_interval(Q), model.predict_quantiles(Q)]


def objects():
    """Return the models of the last release, but for those that would only repeat a form."""
    repeats = ("auto classifier", "table"), ("metric", "wide")
    return {
        key: model
        for key, model in latest.objects().items()
        if key not in repeats and key[1] != "float32"
    }


if __name__ == "__main__":
    detector = nk.NNKOutlierDetector(9, columns={"note": "text"}).fit(other_fields())
    by_angle = nk.NNKOutlierDetector(9).fit(embeddings()[:100])
    forward = nk.AutoNNKRegressor(random_state=0).fit(*dated()[:2])
    content = {
        "objects": {key: latest.stored(model, key[1]) for key, model in objects().items()},
        "other fields": (pickle.dumps(detector, 4), detector.score_samples(other_fields())),
        "embeddings": (pickle.dumps(by_angle, 4), by_angle.score_samples(embeddings()[100:])),
        "dated": (pickle.dumps(forward, 4), limits(forward)),
        "converted": converted(),
        "readings": {name: entry for name, entry in readings.stored().items() if name in READERS},
        "old readings": old_readings(),
    }
    with gzip.open(FILE, "xb") as file:
        pickle.dump(content, file, 4)
