"""The NNK few-shot methods."""

import numpy as np

from nnklearn import _core
from nnklearn._engine import simd_setting
from nnklearn._rows import Floats, as_rows
from nnklearn.fewshot._task import Task


def algorithm_1(task: Task) -> Floats:
    """The paper's method, under the task's setting: NNK weights, or kernel-weighted kNN."""
    rows = as_rows(task.rows.reshape(-1, task.rows.shape[2]))
    space = _core.Space(rows, 2, task.setting.kernel == "cosine", simd_setting())
    return _core.label_episodes(space, task.codes, task.n_classes, task.setting.for_core(), task.threads)


def adaptive(task: Task) -> Floats:
    return np.asarray(algorithm_1(task))
