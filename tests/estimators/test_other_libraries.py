"""Programs that are handed our estimators in place of scikit-learn's."""

import inspect
import pickle

import numpy as np
import pytest
import samples
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors as theirs
from sklearn.base import clone
from sklearn.model_selection import cross_validate
from sklearn.neighbors._base import KNeighborsMixin, NeighborsBase, RadiusNeighborsMixin

import nnklearn as ours

X, y = samples.blobs(150, classes=4, apart=0.6)
y = (y == 0).astype(int)
NAMES = [name for name in ours.__all__ if isinstance(getattr(theirs, name, None), type)]


@pytest.mark.parametrize("name", NAMES)
def test_ours_is_an_instance_of_theirs_and_never_runs_their_search(name):
    mine, reference = getattr(ours, name), getattr(theirs, name)
    for model in (mine(), clone(mine()), pickle.loads(pickle.dumps(mine().fit(X, y)))):
        assert type(model) is mine
        assert isinstance(model, reference)
    for method, _ in inspect.getmembers(reference, inspect.isfunction):
        owner = next(base for base in mine.__mro__ if method in vars(base))
        if owner in (reference, NeighborsBase, KNeighborsMixin, RadiusNeighborsMixin):
            assert method.startswith("_") or method == "score"  # Which only calls predict.


@pytest.mark.parametrize("name", ["KNeighborsClassifier", "RadiusNeighborsRegressor"])
def test_metadata_is_routed(name):
    weights, halves = np.arange(150.0) % 3, [(np.arange(100), np.arange(100, 150))]
    with sklearn.config_context(enable_metadata_routing=True):
        model = getattr(ours, name)(5).set_fit_request(sample_weight=True)
        model.set_score_request(sample_weight=True)
        found = cross_validate(model, X, y, cv=halves, params={"sample_weight": weights})
    model.fit(X[:100], y[:100], weights[:100])
    assert found["test_score"][0] == model.score(X[100:], y[100:], weights[100:])


def test_scikit_learn_takes_our_fitted_estimator():
    model, wanted = ours.NearestNeighbors().fit(X), theirs.NearestNeighbors().fit(X)
    assert_allclose(theirs.NearestNeighbors().fit(model).kneighbors(), wanted.kneighbors())
    for graph in (theirs.kneighbors_graph, theirs.radius_neighbors_graph):
        found = graph(model, 3, include_self=True)
        assert_array_equal(found.toarray(), graph(X, 3, include_self=True).toarray())


@pytest.mark.parametrize(
    ("sampler", "option", "name"),
    [
        ("over_sampling.SMOTE", "k_neighbors", "NearestNeighbors"),
        ("over_sampling.BorderlineSMOTE", "m_neighbors", "NearestNeighbors"),
        ("over_sampling.ADASYN", "n_neighbors", "NearestNeighbors"),
        ("under_sampling.NearMiss", "n_neighbors", "NearestNeighbors"),
        ("under_sampling.EditedNearestNeighbours", "n_neighbors", "NearestNeighbors"),
        ("under_sampling.AllKNN", "n_neighbors", "NearestNeighbors"),
        ("under_sampling.NeighbourhoodCleaningRule", "n_neighbors", "NearestNeighbors"),
        ("under_sampling.CondensedNearestNeighbour", "n_neighbors", "KNeighborsClassifier"),
        ("under_sampling.OneSidedSelection", "n_neighbors", "KNeighborsClassifier"),
    ],
)
def test_imbalanced_learn_resamples_alike(sampler, option, name):
    module, _, sampler = sampler.partition(".")
    sampler = getattr(pytest.importorskip(f"imblearn.{module}"), sampler)
    seed = {"random_state": 0} if "random_state" in sampler().get_params() else {}
    found, wanted = (
        sampler(**{option: getattr(package, name)(n_neighbors=4)}, **seed).fit_resample(X, y)
        for package in (ours, theirs)
    )
    assert len(wanted[1]) != len(y)
    assert_allclose(found[0], wanted[0])
    assert_array_equal(found[1], wanted[1])
