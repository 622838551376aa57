import pickle
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import polars as pl
import pytest
import samples
from numpy.testing import assert_array_equal

from nnklearn import audit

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


def test_embeddings_share_one_search_with_the_label_audit():
    X, y = samples.blobs(300, 40, apart=4)
    y[[4, 5]] = (y[[4, 5]] + 1) % 3
    found, expected = audit.report(X, y), audit.suspects(X, y)
    assert sorted(found.wrong_labels.indices) == [4, 5]
    assert_array_equal(found.suspects.probabilities, expected.probabilities)
    X[6] = X[7]
    assert audit.report(X, y + (np.arange(300) == 6) * 0.5).conflicts.indices.tolist() == [6, 7]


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
