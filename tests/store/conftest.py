import gc
import os
import tempfile
from pathlib import Path

import pytest

from nnklearn import Store


@pytest.fixture
def tmp_path():
    """In memory where the system offers that, or these tests would mostly wait for syncs."""
    with tempfile.TemporaryDirectory(
        dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    ) as folder:
        yield Path(folder)
        if os.name == "nt":  # It cannot delete the files of a store that a test has left open.
            gc.collect()


@pytest.fixture
def small_segments(monkeypatch):
    """Makes a few rows enough for a segment, a sketch, and a filter to be looked up again."""
    monkeypatch.setattr("nnklearn._store.writing._MOST_FRESH_ROWS", 6)
    monkeypatch.setattr("nnklearn._store.filters.masks._FEW_RECORDS", 3)
    monkeypatch.setattr("nnklearn._store.filters.masks._FEWEST_TO_SKETCH", 1)
    monkeypatch.setattr("nnklearn._store.filters.sketch._MOST_FENCES", 4)


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "store", metric="euclidean") as opened:
        yield opened
