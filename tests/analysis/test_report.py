import pickle
import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import polars as pl
import pytest
import samples
import threadpoolctl
from numpy.testing import assert_array_equal

from nnklearn import NNKClassifier, audit, leave_one_out

HOSTILE = '<script>alert("x")</script>\x1b[2J'


def table(count, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(count, 4)), columns=list("abcd"))
    X = X.assign(id=range(count), paid=rng.lognormal(7, 0.5, count).round(2))
    X[HOSTILE] = rng.choice(["web", HOSTILE], count)
    X.index = [f"r{row}" for row in range(count)]
    return X, np.where(X.a + X.b > 0, "yes", "no")


@pytest.fixture(scope="module")
def spoiled():
    (X, y), (test, _) = table(500, 0), table(200, 1)
    values = X.columns.drop("id")
    for row, source in (400, 1), (401, 2), (402, 3):
        X.loc[X.index[row], values], y[row] = X.loc[X.index[source], values], y[source]
    X.loc["r401", "c"] += 1e-3
    y[402] = "no" if y[3] == "yes" else "yes"
    wrong = 10 + np.flatnonzero(np.abs(X.a + X.b)[10:400] > 1)[:20]
    y[wrong] = np.where(y[wrong] == "yes", "no", "yes")
    X.loc["r9", "d"] = 40
    test["c"] += 1
    test.loc["r5", values] = X.loc["r77", values]
    X = X.assign(refund=np.where(y == "yes", 5.0, np.nan), paid=X.paid.map("${:,.2f}".format))
    test["refund"] = np.where(test.a + test.b > 0, 5.0, np.nan)
    return audit.report(X, y, test=test), wrong


def test_each_planted_fault_is_found_under_the_users_labels(spoiled):
    found, wrong = spoiled
    assert (found.duplicates.labels.tolist(), found.duplicates.others.tolist()) == (["r400"], [1])
    assert (found.near_duplicates.indices.tolist(), found.near_duplicates.others) == ([401], [2])
    assert len(np.intersect1d(found.wrong_labels.indices, wrong)) >= max(
        10, len(found.wrong_labels) - 3
    )
    assert found.outliers.labels.tolist() == ["r9"]
    assert "d = 40" in found.outliers.table[1]
    assert (found.test_overlap.labels.tolist(), found.test_overlap.others) == (["r5"], [77])
    assert found.drifted_columns.labels.tolist() == ["c"]
    assert found.leaking_columns.labels.tolist() == ["refund"]
    assert (found.task, found.is_clean) == ("classification", False)
    assert str(pickle.loads(pickle.dumps(found))) == str(found)


def test_users_text_stays_text(spoiled, tmp_path):
    page, tags, texts = spoiled[0].to_html(tmp_path / "audit.html"), [], []

    class Parser(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.extend([tag, *dict(attributes)])

        def handle_data(self, data):
            texts.append(data)

    Parser().feed(page)
    assert (tmp_path / "audit.html").read_text("utf-8") == page
    assert not {"script", "src", "href"} & set(tags)
    assert HOSTILE in texts
    assert any(text.startswith("$") for text in texts)
    assert "\x1b" not in str(spoiled[0])


def test_a_summary_fits_a_screen_and_holds_none_of_the_data(spoiled):
    found = spoiled[0]
    few = audit.report(np.arange(40.0)[:, None], ["secret"] * 2 + ["no"] * 19 + ["yes"] * 19)
    left_out = leave_one_out(NNKClassifier(), [[0], [1], [5], [6]], ["no", "no", "yes", "yes"])
    assert "Duplicates: 1 (at position 400)" in repr(found)
    assert "refund" in found._repr_html_()
    assert "too small" in repr(few)
    cells = {cell for row in found.outliers.table[1:] for cell in row if len(cell) > 5}
    for text in *map(repr, [found, found.suspects, few, left_out]), found._repr_html_():
        assert not [cell for cell in [*cells, "r400", "yes", "secret", "$"] if cell in text]
    assert len(repr(found).splitlines()) < 24
    assert all(cell in found.to_html() for cell in cells - {HOSTILE})


@pytest.mark.parametrize(("width", "apart"), [(2100, 0), (2100, 4), (300, 4)])
def test_among_many_columns_a_leak_is_found_and_an_easy_task_is_none(width, apart):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=200)
    X = rng.normal(size=(200, width))
    X[:, :30] += np.linspace(0, apart, 30) * y[:, None]  # A few features tell much, as pixels do.
    assert not len(audit.report(X, y).leaking_columns)
    X[:, 234] = y
    assert audit.report(X, y).leaking_columns.indices.tolist() == [234]


@pytest.mark.parametrize("form", [lambda X: X, pl.from_pandas])
def test_a_clean_table_is_called_clean(form):
    (X, y), (test, _) = table(300, 2), table(100, 3)
    found = audit.report(form(X), y, test=form(test))
    assert found.is_clean
    assert "Clean" in str(found)
    assert "Clean" in found._repr_html_()


def test_rows_that_are_equal_by_chance_are_no_duplicates():
    X = pd.DataFrame(np.random.default_rng(0).choice(list("abcd"), (400, 3)))
    assert audit.report(X[:300], test=X[300:]).is_clean
    assert len(audit.report(pd.concat([X, X.iloc[[0] * 60]])).duplicates) >= 60


def test_lookalikes_in_a_discrete_table_are_no_near_copies_but_a_shifted_measurement_is():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.choice(["yes", "no", "unsure"], (2000, 6))).add_prefix("answer ")
    X["age"] = rng.integers(18, 80, 2000)
    assert audit.report(X[:1500], test=X[1500:]).is_clean
    X[["height", "weight"]] = rng.normal(size=(2000, 2))
    shifted = X[:4].assign(weight=X.weight[:4] + 1e-4)
    found = audit.report(
        pd.concat([X[:1500], shifted[:2]]), test=pd.concat([shifted[2:], X[1500:]])
    )
    assert sorted(found.near_duplicates.indices) == [1500, 1501]
    assert np.flatnonzero(found.test_overlap.mask).tolist() == [0, 1]


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(np.arange(60) % 30),
        pd.date_range("2024-01-01", periods=60, freq="h", tz="Europe/Paris"),
        pd.period_range("2024-01", periods=60, freq="M"),
        pd.interval_range(0, 60),
        pd.MultiIndex.from_product([pd.date_range("2024", periods=30, tz="UTC"), ["a", "b"]]),
        pd.Index([2**60 + row for row in range(59)] + [None], dtype="Int64"),
        pd.CategoricalIndex(list("abc") * 20),
    ],
    ids=lambda index: str(index.dtype),
)
def test_a_mask_drops_only_the_listed_rows_and_labels_are_the_indexs_own(index):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 4)), index, list("abcd"))
    X.iloc[[40, 59]] = X.iloc[:2].to_numpy()
    found = audit.report(X).duplicates
    assert X[~found.mask].equals(X.drop_duplicates())
    assert pd.Index(list(found.labels), dtype=index.dtype).equals(index[[40, 59]].to_flat_index())


def test_every_finding_has_a_mask_also_in_a_report_that_was_saved_without(spoiled):
    older = pickle.loads(pickle.dumps(spoiled[0]))
    for name in [*older.counts, "suspects"]:
        del vars(getattr(older, name))["mask"]
    lengths = {"test_overlap": 200, "drifted_columns": 8, "leaking_columns": 8}
    for report in spoiled[0], pickle.loads(pickle.dumps(older)):
        for name in [*report.counts, "suspects"]:
            found = getattr(report, name)
            assert (found.mask.dtype, len(found.mask)) == (bool, lengths.get(name, 500))
            assert np.flatnonzero(found.mask).tolist() == sorted(found.indices)


def test_the_report_says_when_it_cannot_tell_chance_from_error():
    X, _ = table(600, 0)
    found = audit.report(X, X.a + np.random.default_rng(0).logistic(size=600) > 0)
    assert (len(found.wrong_labels), len(found.suspects.ranking)) == (0, 600)
    assert "cannot tell" in str(found)


def test_a_small_population_far_out_in_one_column_is_no_outliers_but_a_few_rows_are():
    for count, expected in (3, 3), (40, 0):
        X = table(1000, 0)[0][list("abcd")].assign(code=np.arange(1000) % 50 + 0.5)
        X.iloc[:count, -1] += 2000
        assert len(audit.report(X).outliers) == expected


def test_embeddings_share_one_search_with_the_label_audit():
    X, y = samples.blobs(300, 40, apart=4)
    y[[4, 5]] = (y[[4, 5]] + 1) % 3
    found, expected = audit.report(X, y), audit.suspects(X, y)
    assert sorted(found.wrong_labels.indices) == [4, 5]
    assert_array_equal(found.suspects.probabilities, expected.probabilities)
    X[6] = X[7]
    assert audit.report(X, y + (np.arange(300) == 6) * 0.5).conflicts.indices.tolist() == [6, 7]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_under_a_cap_on_memory_the_report_ends_with_its_answer_or_a_clear_error():
    said = samples.run_python("""
        import resource, signal, numpy as np
        from nnklearn import NNKClassifier, audit, leave_one_out
        signal.alarm(60)
        X = np.random.default_rng(0).normal(size=(200_000, 30))
        for spare, count in (10, 300), (110, len(X)), (130, 300):
            used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + (spare << 20), resource.RLIM_INFINITY))
            try:
                print(audit.report(X[:count], X[:count, 0] > 0).n_rows)
            except MemoryError as error:
                print("Raise the limit" in str(error))
    """)
    assert said.split() == ["True", "True", "300"]


def test_the_blas_keeps_to_one_thread_during_an_audit_and_no_longer():
    def counts():
        libraries = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
        return {library["num_threads"] for library in libraries}

    class Labels:
        def __array__(self, dtype=None, copy=None):
            during.update(counts())
            return y

    (X, y), during = table(30, 0), set()
    with threadpoolctl.threadpool_limits(2, "blas"):
        before = counts()
        audit.report(X, Labels())
        assert (during <= {1}, counts()) == (True, before)


def test_bad_input_is_refused_at_once():
    X, y = table(30, 0)
    for arguments, options, message in (
        ((X[:5],), {}, "5 rows"),
        ((X, y[1:]), {}, "inconsistent numbers"),
        ((X,), {"test": X.drop(columns="a")}, "test has other column names"),
        ((X, y), {"groups": [1, 2]}, "groups"),
        ((X[["id"]],), {}, "No column"),
    ):
        with pytest.raises(ValueError, match=message):
            audit.report(*arguments, **options)
