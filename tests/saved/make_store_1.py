"""A store of format version 1, with a segment, tombstones, fresh rows and every kind of value."""

from datetime import UTC, date, datetime
from pathlib import Path

import numpy as np

import nnklearn

FOLDER = Path(__file__).with_name("store_1")
X = (np.arange(270 * 3).reshape(270, 3) % 37 / 4).astype(np.float16)
IDS, REMOVED = [f"é{i:03}" for i in range(270)], [3, 100, 265]
METADATA = [
    {"n": i % 4 / 2, "s": "ab"[i % 2] * (70 if i == 7 else 1), "b": i % 3 == 0, "t": None}
    for i in range(270)
]
METADATA[7]["t"], METADATA[266]["t"] = date(2020, 2, 29), datetime(2021, 1, 1, 12, tzinfo=UTC)

if __name__ == "__main__":
    with nnklearn.Store(FOLDER, metric="euclidean") as store:
        for part in slice(260), slice(260, None):
            store.add(X[part], ids=IDS[part], metadata=METADATA[part])
        store.remove([IDS[i] for i in REMOVED])
    for file in FOLDER.glob("*.cache"):
        file.unlink()
