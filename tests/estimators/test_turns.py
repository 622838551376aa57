"""Changes to one estimator take turns, and each is seen whole or not at all."""

import os
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import samples
from numpy.testing import assert_array_equal
from sklearn.base import clone

from nnklearn import NNKClassifier, NNKRegressor

X, y = samples.blobs(240)


def test_forget_beside_partial_fit_loses_neither():
    model, interval = NNKClassifier().fit(X[:120], y[:120]), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(2) as pool:
            adding = pool.submit(
                lambda: [model.partial_fit(X[[i]], y[[i]]) for i in range(120, 240)]
            )
            pool.submit(lambda: [model.forget([row]) for row in range(100)]).result()
            adding.result()
    finally:
        sys.setswitchinterval(interval)
    assert_array_equal(model.index_.ids, np.arange(100, 240))
    assert_array_equal(
        model.predict_proba(X), NNKClassifier().fit(X[100:], y[100:]).predict_proba(X)
    )


class SlowTargets:
    """Holds a fit at the moment when it has read X and is reading y."""

    def __init__(self):
        self.reached, self.released = threading.Event(), threading.Event()

    def __array__(self, dtype=None, copy=None):
        self.reached.set()
        self.released.wait(20)
        return y


@pytest.fixture
def half_refitted():
    model, slow = NNKRegressor().fit(X, y), SlowTargets()
    with ThreadPoolExecutor(1) as pool:
        refit = pool.submit(model.fit, X[:, :2], slow)
        slow.reached.wait(20)
        yield model
        slow.released.set()
        assert refit.result() is model
    assert model.n_features_in_ == 2


def test_copies_taken_during_a_change_hold_the_state_before_it(half_refitted):
    saved = pickle.loads(pickle.dumps(half_refitted))
    assert_array_equal(saved.forget([7]).predict(X[:5]), y[:5])
    assert_array_equal(clone(half_refitted).fit(X, y).predict(X[:5]), y[:5])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_during_a_change_does_not_wait_for_it(half_refitted):
    if not (child := os.fork()):
        try:
            threading.Timer(10, os._exit, [2]).start()
            os._exit(int(half_refitted.forget([7]).index_.shape != (239, X.shape[1])))
        finally:
            os._exit(3)
    assert os.waitpid(child, 0)[1] == 0


def test_a_refused_parameter_sets_no_other():
    model = NNKRegressor()
    with pytest.raises(ValueError, match="Invalid parameter"):
        model.set_params(alpha=1, width=2)
    assert model.alpha == 0
