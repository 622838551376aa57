"""Run the README's example, and every method of the core, on an installed nnklearn.

The argument, if any, is the instruction set that an emulated CPU is expected to choose.
"""

import doctest
import os
import sys
import tempfile
from importlib.metadata import files
from pathlib import Path

if sys.argv[1:]:  # A kernel that is forced on the BLAS would not suit an emulated CPU.
    os.environ.pop("OPENBLAS_CORETYPE", None)

import numpy as np
from scipy import sparse

import nnklearn

assert {"py.typed", "_core.pyi", "LICENSE", "NOTICE"} <= {file.name for file in files("nnklearn")}
assert sys.argv[1:] in ([], nnklearn._core.simd_levels()[:1])
if not sys.argv[1:]:  # Emulated, this takes a minute, so there only the calls below are made.
    readme = Path(__file__).resolve().parents[1] / "README.md"
    scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    os.chdir(scratch.name)
    example = readme.read_text(encoding="utf-8").replace("```", "")
    result = doctest.DocTestRunner().run(
        doctest.DocTestParser().get_doctest(example, {}, "README", None, 0)
    )
    assert result.attempted
    os.chdir(readme.parent)
    assert not result.failed

rng = np.random.default_rng(0)
X = rng.normal(size=(4200, 130)) / np.arange(1, 131)
for rows in (X, X[:, :2], sparse.csr_array(X[:300])):
    for options in ({}, {"metric": "cosine"}, {"metric": "minkowski", "p": 3}):
        assert nnklearn.Index(rows, **options).search(rows[:3], 1).indices.tolist() == [
            [0],
            [1],
            [2],
        ]
images = X[:20, :25].reshape(-1, 5, 5)
assert (
    nnklearn.images.DeformationClassifier(weights="nnk")
    .fit(images, np.arange(20) % 2)
    .score(images, np.arange(20) % 2)
    == 1
)
assert nnklearn.fewshot.classify(X[:2], [0, 1], X[:2] * 2).labels.tolist() == [0, 1]
model = nnklearn.AutoNNKClassifier(random_state=0).fit(X[:60, :2], X[:60, 0] > 0)
assert model.score(X[60:90, :2], X[60:90, 0] > 0) > 0.8
assert nnklearn.two_sample_test(X[:30, :2], X[30:60, :2] + 9, random_state=0).pvalue < 0.05
print(f"nnklearn {nnklearn.__version__} works with {nnklearn._core.simd_levels()[0]}")
