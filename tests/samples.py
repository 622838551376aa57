"""Seeded data of the kinds that break nearest-neighbour code."""

import contextlib
import subprocess
import sys
import textwrap

import numpy as np
import pytest

KINDS = [
    "noise",
    "offset",
    "duplicates",
    "ties",
    "huge column",
    "clusters",
    "sorted",
    "low rank",
    "outliers",
    "zeros",
]


def rows(kind, count, width, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, width))
    if kind == "offset":
        X += 1e6
    elif kind == "duplicates":
        X = X[rng.integers(1 + count // 8, size=count) * (rng.random(count) < 0.6)]
    elif kind == "ties":
        X = rng.integers(3, size=X.shape).astype(float)
    elif kind == "huge column":
        X[:, -1] *= 1e6
    elif kind == "clusters":
        X = X * 1e-3 + rng.normal(size=(4, width))[rng.integers(4, size=count)] * 100
    elif kind == "sorted":
        X = np.cumsum(np.abs(X), axis=0)
    elif kind == "low rank":
        X = X * 0.1 + rng.normal(size=(count, 12)) @ rng.normal(size=(12, width))
    elif kind == "outliers":
        X *= 10.0 ** rng.choice([0, 0, 0, 0, 0, 0, -12, 3, 12], size=(count, 1))
    elif kind == "zeros":
        X *= (rng.random(X.shape) < 0.3) * (rng.random((count, 1)) < 0.8)
    return X


def split(kind, n_rows, n_queries, width, seed=0):
    X = rows(kind, n_rows + n_queries, width, seed)
    asked = np.zeros(len(X), bool)
    asked[np.random.default_rng(seed).choice(len(X), n_queries, replace=False)] = True
    return X[~asked], X[asked]


def blobs(count=120, width=6, classes=3, seed=0, apart=2.0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(count) % classes
    return rng.normal(size=(count, width)) + apart * rng.normal(size=(classes, width))[y], y


def link(path, target):
    """Make a symbolic link, or skip the test where that is not allowed."""
    with contextlib.suppress(OSError):
        path.symlink_to(target, target_is_directory=target.is_dir())
    if not path.is_symlink():
        pytest.skip("Windows lets only some users make symbolic links, and Wine makes none")
    return path


def run_python(code, **options):
    """The output of a script in a fresh interpreter."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
