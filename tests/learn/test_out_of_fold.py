import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from nnklearn._data.frames import Schema, read
from nnklearn._learn.out_of_fold import out_of_fold_logits


def log_odds(X, y, threads=1):
    logits = out_of_fold_logits(Schema.fitted(X), X, y, None, threads)
    return logits[:, 1] - logits[:, 0]


@pytest.mark.parametrize("width", [30, 250])
def test_a_signal_is_learned_and_noise_is_not_even_from_copies(width):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, width)), rng.integers(2, size=300)
    twice = np.tile(np.arange(300), 2)
    for opinion in log_odds(X[twice], y[twice]).T:
        assert roc_auc_score(y[twice], opinion) < 0.6
    X[:, :5] += 2 * y[:, None]
    for opinion in log_odds(X, y).T:
        assert roc_auc_score(y, opinion) > 0.9


def test_threads_change_nothing():
    X, y = np.random.default_rng(0).normal(size=(100, 3)), 1 * (np.arange(100) < 20)
    assert_allclose(log_odds(X, y, threads=3), log_odds(X, y), rtol=0)


def test_copies_of_one_row_get_the_prior():
    assert_allclose(log_odds(np.ones((3, 2)), np.array([0, 0, 1])), np.log(1 / 2))


def test_a_lone_column_of_vectors_is_read():
    X, y = np.random.default_rng(0).normal(size=(100, 3)), np.arange(100) % 2
    frame = read(pd.DataFrame({"vector": list(X + 3 * y[:, None])}))
    schema = Schema.fitted(frame)
    logits = out_of_fold_logits(schema, schema.codes(frame), y, None, 1)
    assert np.mean(logits.argmax(axis=1) == y[:, None]) > 0.9
