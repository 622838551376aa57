"""The GPU back end's contract: on a GPU if there is one, and with its kernels run on the host."""

import copy
import importlib
import importlib.util
import pickle
import weakref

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
from nnklearn._data.remote import DeviceRows
from nnklearn._search.backends.cuda import CudaBackend, describe_gpu

METRICS = ["euclidean", "cosine", "inner_product"]
kinds, seeds = st.sampled_from(samples.KINDS), st.integers(0, 999)
X, y = samples.blobs(150, apart=0.7)


class ByInterface:
    """An array that offers CUDA's array interface alone. The stand-in's memory is the host's."""

    def __init__(self, array, **changes):
        self.array, self.shape = array, array.shape
        interface = getattr(array, "__cuda_array_interface__", None) or array.__array_interface__
        self.__cuda_array_interface__ = interface | changes


class ByDlpack:
    """A host array that says that it is on a GPU, and offers DLPack alone."""

    def __init__(self, array):
        self.array, self.shape, self.streams = array, array.shape, []

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream, **options):
        self.streams.append(stream)
        return self.array.__dlpack__(**options)


class ByOldDlpack(ByDlpack):
    def __dlpack__(self, *, stream):
        return super().__dlpack__(stream=stream)


def select(monkeypatch, name):
    name = f"nnklearn.{name}"
    if importlib.util.find_spec(name) is None:
        pytest.skip(f"{name} is not built")
    module = importlib.import_module(name)
    try:
        module.device_name()
    except RuntimeError as error:
        pytest.skip(str(error))
    monkeypatch.setattr("nnklearn._data.remote.CUDA_MODULE", name)
    return module


@pytest.fixture
def stand_in(monkeypatch):
    return select(monkeypatch, "_cuda_on_host")


@pytest.fixture(params=["_cuda", "_cuda_on_host"])
def to_device(request, monkeypatch):
    """Selects a platform, and gives the way to put an array in its memory."""
    select(monkeypatch, request.param)
    if request.param == "_cuda_on_host":
        return ByInterface
    return lambda array: pytest.importorskip("torch").from_numpy(array).cuda()


@settings(max_examples=50)
@given(
    kinds,
    st.sampled_from([1, 17, 300, 2049, 6500]),
    st.sampled_from([1, 3, 16, 37]),
    st.sampled_from(METRICS),
    st.sampled_from(["f4", "f8"]),
    st.sampled_from([1, 7, 50, 600]),
    seeds,
)
def test_search_equals_the_oracle(to_device, kind, count, width, metric, dtype, k, seed):
    rows, queries = samples.split(kind, count, 3, width, seed)
    rows, k = rows.astype(dtype), min(k, count)
    found = Index(rows, metric=metric, device="cuda").search(queries, k)
    assert_array_equal(found, oracle.neighbors(rows, queries, k, metric))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("rows_scale", "queries_scale"),
    [(1e-200, 1e-200), (1e-320, 1e-315), (1e150, 1e150), (1, 1e7), (1, 1e30), (1e100, 1e-100)],
)
def test_extreme_values_give_the_cpus_bits(
    to_device, monkeypatch, metric, rows_scale, queries_scale
):
    monkeypatch.setenv("NNKLEARN_STAND_IN_THREADS", "3")  # One thread's sample has no spread.
    rows, queries = X * rows_scale, X[:9, ::-1] * queries_scale
    found, cpu = (Index(rows, metric=metric, device=d).search(queries) for d in ("cuda", "cpu"))
    assert_array_equal(found, cpu)


def test_a_product_that_overflows_on_the_way_is_the_cpus(to_device):
    rows = np.full((3, 1 << 16), 1e152)
    rows[1, ::2] *= -1
    found, cpu = (
        Index(rows, metric="inner_product", device=d).search(rows[:2], 3) for d in ("cuda", "cpu")
    )
    assert_array_equal(found, cpu)


def test_more_rows_pass_the_screen_than_a_list_holds(to_device):
    rows = samples.rows("noise", 33_000, 2)
    rows[np.arange(33_000) % 5 != 1] = 0
    assert_array_equal(
        Index(rows, device="cuda").search(rows[:2], 3), oracle.neighbors(rows, rows[:2], 3)
    )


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


@pytest.mark.parametrize(
    "options",
    [
        {"n_neighbors": 149},  # Too many for any GPU's shared memory.
        {"n_neighbors": 149, "alpha": 1},
        {"bandwidth": 1e-3},
        {"bandwidth": "global", "kernel": "laplacian"},
        {"n_neighbors": 2},  # The copies make σ 0.
        {"kernel": "cosine", "alpha": 0.01},
    ],
)
def test_every_field_of_a_polytope_is_the_cpus(to_device, options):
    rows = np.vstack([X, X[:3], X[:3], np.zeros((2, 6))])
    queries = np.vstack([X[:4], -X[:4], rows[-1], X[9] * 1e6])
    found, cpu = (nnk_neighbors(rows, queries, device=d, **options) for d in ("cuda", "cpu"))
    for field in ("distances", "theta", "weights", "residual", "size", "diameter", "bandwidth"):
        assert_allclose(getattr(found, field), getattr(cpu, field), atol=1e-7, err_msg=field)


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


def test_candidates_stay_on_the_device_between_search_and_solver(to_device, monkeypatch):
    monkeypatch.delattr(CudaBackend, "weigh")
    found, cpu = (
        nnklearn.NNKRegressor(9, device=device)
        .fit(convert(X), y, sample_weight=1 + y)
        .forget([3, 80])
        .predict(convert(X[:20] + 0.3))
        for device, convert in (("cuda", to_device), ("cpu", np.asarray))
    )
    assert_allclose(found, cpu, atol=1e-9)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", ["f4", "f2", "?"])
def test_a_live_index_answers_as_the_cpus_does(to_device, tmp_path, metric, dtype):
    rows, ids = (X > 0 if dtype == "?" else X).astype(dtype), np.arange(150) * 10

    def answers(device, convert):
        index = Index(rows[:0], ids=ids[:0], metric=metric, device=device)
        for piece in (slice(100), slice(100, 101), slice(101, 150)):
            index.add(convert(rows[piece]), ids=ids[piece])
        earlier = copy.copy(index)
        index.remove(ids[5:9])
        index.add(rows[:2], ids=ids[[20, 140]], replace=True)
        yield index.search(None, 3)
        yield index.search(convert(rows[:5]), 7, among=ids[9::4])
        yield index.search(rows[:5], 2, among=np.arange(152) % 3 == 0).ids
        yield earlier.search(rows[:9], 3)
        index.remove(ids[30:90])  # So many that their space is reclaimed.
        index.save(tmp_path / device)
        for one in (index, Index.load(tmp_path / device), pickle.loads(pickle.dumps(index))):
            yield one.search(rows[:5], 4)
            yield one.get(ids[[140, 0]])

    for found, cpu in zip(answers("cuda", to_device), answers("cpu", np.asarray), strict=True):
        assert_array_equal(found, cpu, strict=True)


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8"])
def test_arrays_on_the_device_are_used_where_they_are(to_device, dtype, small_pieces):
    rows = (X * 9 if dtype != "u1" else np.abs(X) * 9).round(2).astype(dtype)
    index = Index(to_device(np.asfortranarray(rows)), device="cuda")
    assert_array_equal(index.search(to_device(rows[::2])), Index(rows).search(rows[::2]))
    assert_array_equal(index.search(), Index(rows).search())


def test_only_the_rows_asked_for_are_downloaded(to_device):
    rows = DeviceRows.over(to_device(X), "X")
    numbers = np.array([[149, -150], [7, 7]])
    assert_array_equal(rows[numbers], X[numbers])
    assert_array_equal(rows[::-3].picked([4, 0, 9])[1:], X[::-3][[0, 9]])
    with pytest.raises(IndexError, match="150 rows"):
        rows[np.array([150])]
    endless = DeviceRows(rows, rows.layout._replace(shape=(2**31, 6), strides=(0, 8)), rows.dtype)
    assert_array_equal(endless[np.array([2**30])], X[:1])


def test_the_array_interface_alone_will_do(to_device):
    rows = to_device(X)
    assert_array_equal(Index(ByInterface(rows), device="cuda").search(), Index(X).search())
    assert_array_equal(Index(ByInterface(rows)).search(), Index(X).search())


@pytest.mark.parametrize("offer", [ByDlpack, ByOldDlpack])
@pytest.mark.parametrize("dtype", ["?", "u2", "u4", "u8", "i1", "f2", "f4", "f8"])
def test_dlpack_is_read_in_place_and_let_go(stand_in, offer, dtype):
    values = (np.abs(X) * 9).astype(dtype)[::-2, 1::2]
    rows, alive = offer(values), weakref.ref(values)
    assert_array_equal(Index(rows, device="cuda").search(rows), Index(values).search(values))
    assert set(rows.streams) == {stand_in.handover_stream()}
    view = DeviceRows.over(rows, "X")
    assert view.layout.address == values.ctypes.data
    del rows, values
    assert alive() is not None
    del view
    assert alive() is None


def test_bfloat16_comes_from_torch(to_device):
    torch = pytest.importorskip("torch")
    values = torch.from_numpy(X).bfloat16()
    rows = ByDlpack(values) if to_device is ByInterface else values.cuda()
    assert_array_equal(Index(rows, device="cuda").search(), Index(values.float()).search())


def test_each_producer_is_waited_for(stand_in, monkeypatch):
    awaited = []
    monkeypatch.setattr(stand_in, "await_producer", awaited.append)
    for rows in (ByDlpack(X), ByInterface(X, stream=7), ByInterface(X)):
        Index(rows, device="cuda")
    assert awaited == [stand_in.handover_stream(), 7, None]


def test_work_queued_on_another_stream_is_seen(monkeypatch):
    select(monkeypatch, "_cuda")
    torch = pytest.importorskip("torch")
    index, values = Index(X, device="cuda"), torch.from_numpy(X).cuda()
    queries, busy = torch.zeros_like(values), torch.zeros(8192, 8192, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(10):
            busy = busy @ busy
        found = index.search(queries.copy_(values))
    assert_array_equal(found, Index(X).search(X))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (ByDlpack(X.astype(complex)), "X is on the GPU with values of type 'c16'"),
        (ByDlpack(X.astype(object)), "X cannot be read by DLPack"),
        (ByDlpack(X[0]), "X must be a 2D array"),
        (ByInterface(X.astype(">f4")), "values of type '>f4'"),
        (ByInterface(X, mask=X), "X is a masked array"),
        (ByInterface(X, strides=(44, 8)), "not aligned"),
    ],
)
def test_arrays_that_cannot_be_read_are_named(stand_in, rows, message):
    with pytest.raises(ValueError, match=message):
        Index(rows, device="cuda")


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
        (lambda: Index(X, metric="manhattan", device="cuda"), "no metric 'manhattan'"),
        (lambda: Index(X > 0, metric="hamming", device="cuda"), "no metric 'hamming'"),
        (lambda: Index(X > 0, metric="jaccard", device="cuda"), "no metric 'jaccard'"),
        (lambda: Index(X[:, :2], metric="haversine", device="cuda"), "no metric 'haversine'"),
        (
            lambda: nnk_neighbors(X, X[:1], candidates=[[0]], device="cuda"),
            "not support candidates",
        ),
        (lambda: Index(sparse.csr_array(X), device="cuda"), "dense"),
        (lambda: Index(np.ones((1, 140_000)), device="cuda"), "at most 131,072 columns"),
        (lambda: Index(np.ones((2000, 1)), device="cuda").search(None, 1025), "at most 1,024"),
        (lambda: Index(X, device="cuda").radius_search(None, 1), "not support a radius search"),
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
    if "needs an NVIDIA GPU" in describe_gpu():
        with pytest.raises(RuntimeError, match="GPU and its driver"):
            Index(X, device="cuda")
    monkeypatch.setattr("nnklearn._data.remote.CUDA_MODULE", "nnklearn._absent")
    with pytest.raises(RuntimeError, match="NNKLEARN_CUDA=ON"):
        Index(X, device="cuda")
