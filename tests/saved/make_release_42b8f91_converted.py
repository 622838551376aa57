"""Models of formats 1 and 2 that were opened and saved again, and so are marked as converted.

Run as a script at commit 42b8f91, it wrote release_42b8f91_converted.pickle.gz. That stands for
what users have stored, so it is never written again. It was written with the oldest versions that
the package declares.
"""

import gzip
import pickle
from pathlib import Path

from saved import make_release_64bda94 as first
from saved import make_version_2 as second

import nnklearn as nk

FILE = Path(__file__).parent / "release_42b8f91_converted.pickle.gz"


def answers(model, asked):
    """`asked` is the name of version 2's queries, or else the queries themselves."""
    found = second.answers(model, asked) if isinstance(asked, str) else first.answers(model, asked)
    if "explain" in found:  # Some of its fields are still functions, which cannot be pickled.
        fields = found["explain"].items()
        found["explain"] = {name: value for name, value in fields if not callable(value)}
    return found


def converted():
    """Open each old model that lacks something of today's, and save it with its answers."""
    kinds = nk.AutoNNKClassifier | nk.AutoNNKRegressor | nk.LearnedMetric | nk.NNKOutlierDetector
    found = {}
    for version, path in (1, FILE.with_name("release_64bda94.pickle.gz")), (2, second.FILE):
        with gzip.open(path) as file:
            for name, (saved, asked, _) in pickle.load(file)["objects"].items():
                if isinstance(model := pickle.loads(saved), kinds):
                    found[version, name] = pickle.dumps(model, 4), asked, answers(model, asked)
    return found


if __name__ == "__main__":
    with gzip.open(FILE, "xb") as file:
        pickle.dump(converted(), file, 4)
