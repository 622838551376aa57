import numpy as np
import oracle
import pytest
import samples
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import normalize

from nnklearn import KNeighborsClassifier, NNKClassifier, fewshot

METHODS = [
    "nnk",
    "knn",
    "nnk_adaptive",
    "simpleshot",
    "laplacianshot",
    "epnet",
    "pt_map",
    "finetune",
]
X, y = samples.blobs(800, 64, classes=8, apart=0.55)
EPISODES = fewshot.sample_episodes(y, n_episodes=6, ways=4, shots=3, queries=8, random_state=0)
SUPPORT, LABELS, QUERIES = X[EPISODES.support], EPISODES.support_labels, X[EPISODES.queries]


@settings(max_examples=25)
@given(st.sampled_from(["nnk", "knn"]), st.sampled_from([1, 3, 10, 50]), st.integers(0, 5))
def test_algorithm_1_equals_plain_numpy(method, k, episode):
    classes, codes = np.unique(LABELS[episode], return_inverse=True)
    found = fewshot.classify(
        SUPPORT[episode], LABELS[episode], QUERIES[episode], method=method, n_neighbors=k
    )
    assert_array_equal(
        found.labels,
        classes[oracle.algorithm_1(SUPPORT[episode], codes, QUERIES[episode], k, method)],
    )


def test_threads_dividing_one_large_task_change_nothing():
    one, two = (fewshot.classify(X[:30], y[:30], X[30:], method="nnk", n_jobs=n) for n in (1, 2))
    assert_array_equal(one.probabilities, two.probabilities)
    assert np.mean(one.labels == y[30:]) > 0.8


@pytest.mark.parametrize("kernel", ["cosine", "gaussian", "laplacian"])
def test_one_query_gets_the_classifiers_answer(kernel):
    found = fewshot.classify(X[:30], y[:30], X[30:31], method="nnk", kernel=kernel, n_neighbors=9)
    assert_allclose(
        found.probabilities,
        NNKClassifier(9, kernel=kernel).fit(X[:30], y[:30]).predict_proba(X[30:31]),
        atol=1e-10,
    )


@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_and_a_batch_equals_its_episodes(method):
    batch = fewshot.classify(SUPPORT, LABELS, QUERIES, method=method, n_neighbors=8)
    assert np.mean(batch.labels == EPISODES.query_labels) > 0.75
    assert_allclose(batch.probabilities.sum(axis=2), 1)
    alone = fewshot.classify(
        SUPPORT[2].tolist(), LABELS[2].astype(str), QUERIES[2], method=method, n_neighbors=8
    )
    assert_array_equal(alone.labels, batch.labels[2].astype(str))
    assert_allclose(alone.probabilities, batch.probabilities[2], atol=1e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "queries", [[[1, 0]], [[0, 0], [0, 0]], [[1, 0]] * 3, [[1e150, 1e-150], [0, 1e-150]]]
)
def test_degenerate_episodes_give_probabilities(method, queries):
    for labels in (["a", "b"], ["a", "a"]):
        assert_allclose(
            fewshot.classify(np.eye(2), labels, queries, method=method).probabilities.sum(axis=1), 1
        )


def test_simpleshot_is_the_nearest_mean_of_centred_unit_rows():
    mean = X.mean(axis=0) + 1
    found = fewshot.classify(SUPPORT[0], LABELS[0], QUERIES[0], method="simpleshot", center=mean)
    expected = (
        NearestCentroid()
        .fit(normalize(SUPPORT[0] - mean), LABELS[0])
        .predict(normalize(QUERIES[0] - mean))
    )
    assert_array_equal(found.labels, expected)


def test_pt_map_fills_the_classes_equally():
    assert_allclose(
        fewshot.classify(SUPPORT, LABELS, QUERIES, method="pt_map").probabilities.sum(axis=1),
        8,
        rtol=1e-4,
    )


def test_the_head_is_tuned_as_torch_would():
    torch = pytest.importorskip("torch")
    support, queries = (torch.tensor(normalize(part[0])) for part in (SUPPORT, QUERIES))
    codes = torch.tensor(np.unique(LABELS[0], return_inverse=True)[1])
    head = torch.nn.Linear(64, 4, dtype=torch.float64)
    head.weight.data = torch.nn.functional.normalize(torch.eye(4).double()[codes].T @ support)
    head.bias.data.zero_()
    adam = torch.optim.Adam(head.parameters(), 5e-5)
    for step in range(50):
        adam.zero_grad()
        entropy = torch.distributions.Categorical(logits=head(queries)).entropy().mean()
        (
            entropy if step % 2 else torch.nn.functional.cross_entropy(head(support), codes)
        ).backward()
        adam.step()
    found = fewshot.classify(SUPPORT[0], LABELS[0], QUERIES[0], method="finetune")
    assert_allclose(found.probabilities, head(queries).softmax(1).detach(), atol=1e-10)


@pytest.mark.parametrize(
    ("method", "model"),
    [
        ("nnk", NNKClassifier(9, kernel="cosine")),
        ("knn", KNeighborsClassifier(9, weights="kernel", metric="cosine")),
    ],
)
def test_the_inductive_variant_labels_the_pool_and_then_each_query_alone(method, model):
    options = {"method": method, "n_neighbors": 9}
    pool = fewshot.classify(X[:20], y[:20], X[20:90], **options).labels
    found = fewshot.classify(X[:20], y[:20], X[90:120], unlabeled=X[20:90], **options)
    assert_allclose(
        found.probabilities,
        model.fit(X[:90], np.r_[y[:20], pool]).predict_proba(X[90:120]),
        atol=1e-12,
    )


def test_the_adaptive_method_does_not_force_equal_classes():
    skewed = fewshot.sample_episodes(y, n_episodes=40, shots=5, dirichlet=1, random_state=0)
    gain = fewshot.evaluate(X, skewed, method="nnk_adaptive") - fewshot.evaluate(
        X, skewed, method="nnk"
    )
    assert gain.interval[0] > 0


@pytest.mark.parametrize("dirichlet", [None, 2, 0.05])
def test_episodes_are_seeded_disjoint_and_of_the_asked_shape(dirichlet):
    one, same = (
        fewshot.sample_episodes(
            y[:400], n_episodes=200, shots=2, dirichlet=dirichlet, random_state=1
        )
        for _ in range(2)
    )
    assert_array_equal(one.queries, same.queries)
    assert all(len(set(rows)) == 85 for rows in np.hstack([one.support, one.queries]))
    counts = (one.query_labels[:, :, None] == one.support_labels[:, None, ::2]).sum(axis=1)
    assert_array_equal(counts.sum(axis=1), 75)
    if dirichlet != 0.05:
        assert counts.std() == pytest.approx(
            75 * stats.beta(2, 8).std() if dirichlet else 0, rel=0.1
        )


def test_evaluations_give_paired_intervals():
    a, b = (fewshot.evaluate(X, EPISODES, method=method) for method in ("nnk", "simpleshot"))
    assert a.mean == pytest.approx(
        np.mean(
            fewshot.classify(SUPPORT, LABELS, QUERIES, method="nnk").labels == EPISODES.query_labels
        )
    )
    assert_allclose(
        (a - b).interval, stats.ttest_rel(a.accuracies, b.accuracies).confidence_interval()
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": [0]}, "labels has shape"),
        ({"queries": np.ones((2, 3))}, "but the support has shape"),
        ({"queries": [[0, 1], [np.nan, 0]]}, "queries contains NaN in row 1"),
        ({"center": [1, 2, 3]}, "center has 3 columns"),
        ({"method": "maml"}, "method"),
        ({"kernel": "gaussian", "bandwidth": "global"}, "bandwidth"),
        (
            {"support": [np.eye(2)] * 2, "queries": [np.eye(2)] * 2, "labels": [[0, 1], [0, 0]]},
            "same number of classes",
        ),
    ],
)
def test_bad_episodes_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        fewshot.classify(**{"support": np.eye(2), "labels": [0, 1], "queries": np.eye(2), **change})
