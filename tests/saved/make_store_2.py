"""A store of format version 2, with texts, lists, times of day, long strings and an update."""

from datetime import date, time
from pathlib import Path

import numpy as np

import nnklearn

FOLDER = Path(__file__).with_name("store_2")
X = (np.arange(260 * 2).reshape(260, 2) % 37).astype(np.uint8)
TEXTS = [None if i % 2 else f"Résumés of part XK-{i}" for i in range(260)]
METADATA = [{"n": i % 4} for i in range(260)]
METADATA[258] = {"tags": ["date", date(2020, 2, 29), 1], "at": time(9, 30), "long": "s" * 300}

if __name__ == "__main__":
    with nnklearn.Store(FOLDER, metric="euclidean") as store:
        for part in slice(257), slice(257, None):
            earlier = [{}] * len(X[part])
            store.add(X[part], ids=range(260)[part], metadata=earlier, texts=TEXTS[part])
        store.update(range(260), metadata=METADATA)
        store.remove([0])
    for file in FOLDER.glob("*.cache"):
        file.unlink()
