"""The GPU back end's contract: on a GPU if there is one, and with its kernels run on the host."""

import importlib
import importlib.util
import pickle

import numpy as np
import oracle
import pytest
import samples
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import nnklearn
from nnklearn import Index, nnk_neighbors

kinds, seeds = st.sampled_from(samples.KINDS), st.integers(0, 999)
X, y = samples.blobs(150, apart=0.7)


class OnHost:
    """What a device array is to the host platform."""

    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__array_interface__


@pytest.fixture(params=["_cuda", "_cuda_on_host"])
def to_device(request, monkeypatch):
    """Selects a platform, and gives the way to put an array in its memory."""
    name = f"nnklearn.{request.param}"
    if importlib.util.find_spec(name) is None:
        pytest.skip(f"{name} is not built")
    try:
        importlib.import_module(name).device_name()
    except RuntimeError as error:
        pytest.skip(str(error))
    monkeypatch.setattr("nnklearn._data.remote.CUDA_MODULE", name)
    if request.param == "_cuda_on_host":
        return OnHost
    return lambda array: pytest.importorskip("torch").from_numpy(array).cuda()


@settings(max_examples=60)
@given(
    kinds,
    st.sampled_from([1, 17, 300, 2049, 6500]),
    st.sampled_from([1, 3, 16, 37]),
    st.sampled_from(["euclidean", "cosine"]),
    st.sampled_from(["f4", "f8"]),
    st.sampled_from([1, 7, 50, 600]),
    seeds,
)
def test_search_equals_the_oracle(to_device, kind, count, width, metric, dtype, k, seed):
    rows, queries = samples.split(kind, count, 3, width, seed)
    rows, k = rows.astype(dtype), min(k, count)
    found = Index(rows, metric=metric, device="cuda").search(queries, k)
    assert_array_equal(found, oracle.neighbors(rows, queries, k, metric))


@pytest.mark.parametrize(
    ("rows_scale", "queries_scale"), [(1e-200, 1e-200), (1e150, 1e150), (1, 1e7), (1, 1e30)]
)
def test_extreme_values_give_the_cpus_bits(to_device, rows_scale, queries_scale):
    rows, queries = X * rows_scale, X[:9, ::-1] * queries_scale
    assert_array_equal(Index(rows, device="cuda").search(queries), Index(rows).search(queries))


@settings(max_examples=40)
@given(
    kinds,
    st.sampled_from([2, 9]),
    st.integers(1, 40),
    st.sampled_from(["gaussian", "laplacian", "cosine"]),
    st.sampled_from([0, 0.1]),
    seeds,
)
def test_theta_is_the_optimum(to_device, kind, width, k, kernel, alpha, seed):
    rows, queries = samples.split(kind, 90, 4, width, seed)
    found, cpu = (
        nnk_neighbors(rows, queries, n_neighbors=k, kernel=kernel, alpha=alpha, device=d)
        for d in ("cuda", "cpu")
    )
    assert_array_equal(found.indices, cpu.indices)
    assert_allclose(found.residual, cpu.residual, atol=1e-9)
    for i in np.flatnonzero(found.bandwidth != 0):
        problem = oracle.problem(rows[found.indices[i]], queries[i], kernel, found.bandwidth[i])
        assert oracle.kkt_violation(*problem, found.theta[i], alpha) < 3e-8


def test_the_applications_agree_with_the_cpu(to_device):
    def results(device):
        model = (
            nnklearn.NNKClassifier(device=device).fit(X[:99], y[:99]).partial_fit(X[99:], y[99:])
        )
        return [
            pickle.loads(pickle.dumps(model)).predict_proba(X + 0.3),
            nnklearn.leave_one_out(
                model, X, y, n_neighbors=[3, 200], groups=np.arange(150) // 9
            ).probabilities,
            nnklearn.KNeighborsRegressor(device=device).fit(X, y).predict(None),
            nnklearn.NNKOutlierDetector(device=device).fit(X).score_samples(X),
            nnklearn.dataset_distance(X[:40], X[40:], method="knn", device=device).residuals,
        ]

    for found, expected in zip(results("cuda"), results("cpu"), strict=True):
        assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8"])
def test_arrays_on_the_device_are_used_where_they_are(to_device, dtype, small_pieces):
    rows = (X * 9 if dtype != "u1" else np.abs(X) * 9).round(2).astype(dtype)
    index = Index(to_device(np.asfortranarray(rows)), device="cuda")
    assert_array_equal(index.search(to_device(rows[::2])), Index(rows).search(rows[::2]))
    assert_array_equal(index.search(), Index(rows).search())


def test_bad_values_are_named(to_device):
    bad = np.where(np.arange(150)[:, None] == 140, np.nan, X)
    index = Index(X, device="cuda")
    for call in (
        lambda: Index(to_device(bad), device="cuda"),
        lambda: index.search(bad),
        lambda: index.add(bad),
    ):
        with pytest.raises(ValueError, match="NaN in row 140"):
            call()
    assert len(index) == 150


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Index(X, metric="manhattan", device="cuda"), "Euclidean and cosine"),
        (lambda: Index(sparse.csr_array(X), device="cuda"), "dense"),
        (lambda: Index(np.ones((1, 140_000)), device="cuda"), "at most 131,072 columns"),
        (lambda: Index(np.ones((2000, 1)), device="cuda").search(None, 1025), "at most 1,024"),
        (lambda: Index(X, device="cuda").radius_search(None, 1), "no radius search"),
        (lambda: nnk_neighbors(np.eye(3), kernel="precomputed", device="cuda"), "device"),
        (lambda: nnk_neighbors(Index(X), device="cuda"), "device='cuda' was asked for"),
    ],
)
def test_limits_are_errors_and_never_a_silent_fallback(to_device, call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_too_little_device_memory_is_a_memory_error(to_device):
    with pytest.raises(MemoryError, match="GPU has too little"):
        Index(np.broadcast_to(np.ones(1000), (10**9, 1000)), device="cuda")


def test_a_missing_module_or_driver_is_named(monkeypatch):
    if "needs an NVIDIA GPU" in nnklearn._search.cuda.describe_gpu():
        with pytest.raises(RuntimeError, match="GPU and its driver"):
            Index(X, device="cuda")
    monkeypatch.setattr("nnklearn._data.remote.CUDA_MODULE", "nnklearn._absent")
    with pytest.raises(RuntimeError, match="NNKLEARN_CUDA=ON"):
        Index(X, device="cuda")
