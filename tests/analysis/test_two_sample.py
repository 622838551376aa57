import numpy as np
import oracle
import pandas as pd
import polars as pl
import pytest
import samples
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

from nnklearn import Index, two_sample_test
from nnklearn._analysis.drift.effects import _variation_by_chance
from nnklearn._analysis.drift.permutations import combine
from nnklearn._analysis.drift.statistics import ranked

ROWS, LABELS = samples.blobs(900, 20, classes=6)
NEW, OLD = ROWS[:400], ROWS[400:]


def run(X, reference, **options):
    return two_sample_test(X, reference, **{"n_permutations": 199, "random_state": 0} | options)


def assert_same(one, other):
    for name, value in vars(one).items():
        assert_array_equal(value, getattr(other, name), name)


def frame(count, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "income": np.where(rng.random(count) < 0.1, np.nan, rng.lognormal(10, 1, count)),
            "age": rng.integers(18, 80, count),
            "city": rng.choice(np.array(["Lima", "Oslo", "Pune", None]), count),
            "member": rng.random(count) < 0.3,
            "born": np.datetime64("2020-01-01", "us")
            + rng.integers(999, size=count).astype("m8[D]"),
        }
    )


@given(st.sampled_from(samples.KINDS), st.integers(1, 40), st.integers(0, 99))
def test_ranks_are_scipys(kind, count, seed):
    rows = samples.rows(kind, count, 5, seed=seed)
    ranks, common = ranked(rows)
    assert_allclose(ranks, (2 * stats.rankdata(rows, axis=0) - 1) / count - 1, atol=1e-6)
    assert_array_equal(common, (rows[:, None] == rows).sum(axis=1) >= 10)


def test_whichever_shuffle_is_the_true_one_the_combined_p_values_are_uniform():
    values = np.random.default_rng(0).normal(size=(3, 60))
    values = np.vstack([values, values[0] ** 2, values[1].round(), np.zeros(60)])
    pvalues = [combine(np.roll(values, -place, axis=1))[1] for place in range(60)]
    assert_allclose(np.sort(pvalues), np.arange(1, 61) / 60)


def test_a_columns_score_is_the_rank_sum_deviate():
    moved = NEW + 0.5 * NEW.std(axis=0) * (np.arange(20) == 7)
    found = run(moved, OLD[:400])
    assert (found.columns[0], found.column_pvalues[0], found.pvalue) == (7, 0.005, 0.005)
    expected = stats.ranksums(moved[:, 7], OLD[:400, 7]).statistic
    assert found.column_scores[0] == pytest.approx(expected, rel=1e-3)
    assert found.column_pvalues[1] > 0.05
    assert sorted(found.columns) == list(range(20))


NULLS = {
    "unequal": lambda rng: (np.arange(8), np.arange(8, 90)),
    "discrete": lambda rng: (rng.integers(5, size=30), rng.integers(5, size=50)),
    "recorded thrice": lambda rng: (np.arange(25).repeat(3), np.arange(25, 50).repeat(3)),
}


@pytest.mark.parametrize("split", NULLS.values(), ids=NULLS)
def test_false_alarms_come_at_the_level(split):
    rng, pvalues = np.random.default_rng(0), []
    for seed in range(60):
        rows = rng.permutation(ROWS[:, :3])
        pair = (rows[side] for side in split(rng))
        pvalues.append(run(*pair, n_neighbors=8, n_permutations=39, random_state=seed).pvalue)
    assert np.mean(np.array(pvalues) <= 0.05) <= 0.12
    assert 0.4 < np.mean(pvalues) < 0.64


def test_rows_that_are_shuffled_in_blocks_give_the_same_deviates():
    rng = np.random.default_rng(0)
    X, reference = rng.normal([0, 0.3], size=(1500, 2)), rng.normal(size=(1500, 2))
    found = run(X, reference, n_neighbors=8)
    expected = stats.ranksums(X[:, 1], reference[:, 1]).statistic
    assert found.column_scores[0] == pytest.approx(expected, rel=1e-3)
    assert found.pvalue == 0.005 < run(X[:1111, :1], reference[:, :1], n_neighbors=8).pvalue / 10


@pytest.mark.parametrize(
    "part",
    [
        OLD,
        OLD[:100],
        OLD[:100].astype(np.float32) * 1.00001,
        ROWS[300:600],
        OLD[np.random.default_rng(0).integers(500, size=500)],
    ],
    ids=["all", "some", "rounded", "overlapping", "bootstrap"],
)
def test_a_sample_of_the_reference_is_no_drift(part):
    assert run(part, OLD).pvalue > 0.05


def test_unit_rows_of_another_precision_are_no_drift():
    unit = ROWS / np.linalg.norm(ROWS, axis=1, keepdims=True)
    assert run(unit[:400].astype(np.float16), unit[400:]).pvalue > 0.05


def test_it_finds_the_rows_that_are_foreign_missing_or_stuck():
    missing = run(NEW[LABELS[:400] > 0], OLD)
    assert missing.pvalue == 0.005
    assert not LABELS[400:][missing.reference_rows[:30]].any()
    foreign = run(NEW, OLD[LABELS[400:] > 0])
    assert not LABELS[foreign.rows[:30]].any()
    assert sorted(foreign.rows) == list(range(400))
    stuck = run(np.vstack([NEW[[0] * 40], NEW]), OLD)
    assert stuck.pvalue == 0.005
    assert stuck.rows[:41].max() == 40


def test_it_sees_scale_noise_and_a_broken_dependence():
    noise = samples.rows("noise", 900, 200, seed=5)
    assert run(1.03 * noise[:400], noise[400:]).pvalue == 0.005
    assert run(NEW + noise[:400, :20] / 2, OLD).pvalue == 0.005
    wave = np.column_stack([noise[:, 0], np.sin(4 * noise[:, 0]), 1e6 * noise[:, 1]])
    wave[:400, 1] = np.roll(wave[:400, 1], 1)
    assert run(wave[:400], wave[400:]).pvalue == 0.005


def test_it_sees_a_one_hot_category_grow():
    rng = np.random.default_rng(0)
    X, reference = (np.eye(4)[rng.choice(4, 200, p=p)] for p in ([0.1, 0.1, 0.7, 0.1], None))
    found = run(X, reference)
    assert (found.pvalue, found.columns[0]) == (0.005, 2)
    assert X[found.rows[:100], 2].all()
    assert run(np.eye(4)[[0] * 30], np.eye(4)[[1] * 30]).pvalue == 0.005


CHANGES = {
    "income": lambda column: column.mask(column.index < 60),
    "age": lambda column: column + 10,
    "city": lambda column: column.mask(column.index < 30, "Kyiv"),
    "member": lambda column: column | (column.index < 80),
    "born": lambda column: column + pd.Timedelta(days=200),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_frame_names_the_column_that_moved(name):
    X, reference = frame(200, 1), frame(300, 2)
    X[name] = CHANGES[name](X[name])
    found = run(X, reference)
    assert (found.pvalue, found.columns[0]) == (0.005, name)
    assert found.column_pvalues[1] > 0.05


def test_frames_are_matched_by_name_whatever_holds_them():
    X, reference = frame(100, 1), frame(150, 2)
    expected = run(X, reference)
    assert expected.pvalue > 0.05
    assert_same(run(X[X.columns[::-1]], reference), expected)
    assert_same(run(X.astype({"city": "category"}).convert_dtypes(), reference), expected)
    polars = pl.DataFrame(X.astype(object).where(X.notna(), None).to_dict("list"))
    assert_same(run(polars, reference), expected)
    with pytest.raises(ValueError, match="lacks 'age', and it also has 'years'"):
        run(X.rename(columns={"age": "years"}), reference)
    assert set(run(X.assign(city=None, income=np.nan), reference).columns[:2]) == {"city", "income"}


@pytest.mark.parametrize("form", [np.ndarray.tolist, pd.DataFrame, sparse.csc_array, Index])
def test_every_form_gives_the_arrays_result(form):
    X, reference = NEW[:60], OLD[:70]
    assert_same(run(form(X), reference), run(X, reference))
    assert_same(run(X, form(reference)), run(X, reference))


def test_an_index_keeps_its_frames_names():
    X, reference = (pd.DataFrame(rows[:60, :3], columns=list("abc")) for rows in (NEW, OLD))
    for form in (pd.DataFrame, Index):
        assert_same(run(form(X[list("cab")]), Index(reference)), run(X, reference))


def test_wide_sparse_rows_stay_sparse():
    rng = np.random.default_rng(0)
    places = rng.integers(600, size=6000), rng.zipf(1.3, 6000) % 10**6
    rows = sparse.csr_array((rng.random(6000), places), (600, 10**6))
    word = sparse.csr_array((np.ones(30), (np.arange(30), [4321] * 30)), (300, 10**6))
    assert run(rows[:300], rows[300:]).pvalue > 0.05
    found = run(rows[:300] + word, rows[300:])
    assert (found.pvalue, found.columns[0]) == (0.005, 4321)
    assert np.mean(found.rows[:30] < 30) > 0.9


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "gaussian"},
        {"kernel": "laplacian", "bandwidth": 3.0},
        {"kernel": lambda A, B: oracle.kernel(A, B, "gaussian", 9), "n_neighbors": 5},
    ],
)
def test_other_kernels_see_a_missing_class(options):
    assert run(NEW[LABELS[:400] > 0][:200], OLD[:200], **options).pvalue < 0.02


@given(st.sampled_from(samples.KINDS), st.integers(4, 30), st.integers(4, 200), st.integers(1, 4))
def test_any_rows_give_a_p_value(kind, count, other, width):
    X, reference = samples.split(kind, count, other, width, count)
    found = run(X, reference, n_permutations=count - 3, n_neighbors=5)
    assert 1 / (count - 2) <= found.pvalue <= 1
    assert np.isfinite([found.statistic, *found.column_scores]).all()
    assert run(X[[0] * 5], X[[0] * other]).pvalue == 1


FEW_ROWS = {
    "gaps": ("age", np.nan),
    "a fill value": ("income", -1e6),
    "a stuck value": ("income", 20_000.0),
    "a new category": ("city", "Kyiv"),
}


@pytest.mark.parametrize(("name", "value"), FEW_ROWS.values(), ids=FEW_ROWS)
def test_a_few_rows_that_change_in_one_column_are_caught(name, value):
    X, reference = frame(300, 1), frame(300, 2)
    X[name] = X[name].mask(X.index < 12, value)
    found = run(X, reference, n_permutations=999)
    assert found.columns[0] == name
    assert max(found.pvalue, found.column_pvalues[0]) < 0.02
    assert np.sum(found.rows[:12] < 12) >= 10


def test_effects_are_in_the_columns_own_terms():
    X, reference = frame(200, 1).assign(id=range(200)), frame(250, 2).assign(id=range(250))
    X = X.assign(age=X.age + 10, born=X.born + pd.Timedelta(days=500), city="Lima")
    found = run(X, reference)
    share, shift, words = (
        dict(zip(found.columns, values, strict=True))
        for values in (found.column_effects, found.column_shifts, found.column_changes)
    )
    assert share["age"] == pytest.approx(stats.ks_2samp(X.age, reference.age).statistic)
    assert shift["age"] == pytest.approx(X.age.mean() - reference.age.mean())
    assert shift["born"] == pytest.approx((X.born.mean() - reference.born.mean()).days, abs=1)
    assert share["city"] == shift["city"] == pytest.approx(np.mean(reference.city != "Lima"))
    assert words["city"].startswith("'Lima'")
    assert words["id"] == "not tested: a serial number"


def effect_on(X, reference):
    pair = (pd.DataFrame({"tested": list(values)}) for values in (X, reference))
    return run(*pair, n_permutations=1, n_neighbors=2).column_effects[0]


def shops(rng, count, n_shops):
    return np.char.add("shop ", rng.integers(n_shops, size=count).astype(str))


UNCHANGED = {
    "2 categories": lambda rng, count: shops(rng, count, 2),
    "20 categories": lambda rng, count: shops(rng, count, 20),
    "200 categories": lambda rng, count: shops(rng, count, 200),
    "1,000 categories": lambda rng, count: shops(rng, count, 1000),
    "numbers": lambda rng, count: rng.normal(size=count),
    "vectors": lambda rng, count: rng.normal(size=(count, 40)),
    "dates": lambda rng, count: rng.integers(10**8, size=count).astype("M8[s]"),
}


@pytest.mark.parametrize("sizes", [(300, 300), (60, 900)])
@pytest.mark.parametrize("draw", UNCHANGED.values(), ids=UNCHANGED)
def test_an_effect_is_about_0_where_nothing_changed(draw, sizes):
    rng = np.random.default_rng(0)
    effects = [effect_on(*(draw(rng, count) for count in sizes)) for _ in range(12)]
    assert min(effects) >= 0
    assert np.mean(effects) < 0.05


@pytest.mark.parametrize("n_shops", [5, 200])
@pytest.mark.parametrize("n_new", [1, 50])
@pytest.mark.parametrize("share", [0.3, 1])
def test_an_effect_is_the_share_of_rows_that_changed_their_category(n_shops, n_new, share):
    rng, count = np.random.default_rng(0), int(600 * share)
    X = np.r_[np.char.add("new ", shops(rng, count, n_new)), shops(rng, 600 - count, n_shops)]
    # A few rows in each of many new categories are partly taken for chance.
    least = share / 2 if n_new > 1 and share < 1 else share - 0.05
    assert least < effect_on(X, shops(rng, 600, n_shops)) < share + 0.05


@given(st.lists(st.integers(0, 30), min_size=2, max_size=6), st.integers(1, 99))
def test_the_variation_by_chance_is_the_hypergeometric_mean(totals, percent):
    totals = np.array([*totals, 2])
    n_rows = totals.sum()
    n = max(1, n_rows * percent // 100)
    counts = np.arange(n + 1)[:, None]
    changes = np.abs(counts / n - (totals - counts) / (n_rows - n))
    expected = np.sum(stats.hypergeom.pmf(counts, n_rows, totals, n) * changes) / 2
    assert _variation_by_chance(totals, np.array([n, n_rows - n])) == pytest.approx(expected)


def names(count, seed):
    return pd.Series(np.random.default_rng(seed).integers(2**40, size=count)).map("C{:x}".format)


IGNORED = {
    "a counter": ("id", lambda count, seed: pd.Series(range(count)), np.nan),
    "ids": ("customer_id", names, None),
    "ids that become a word": ("customer_id", names, "N/A"),
    "names": ("surname", names, None),
}


@pytest.mark.parametrize(("name", "make", "blank"), IGNORED.values(), ids=IGNORED)
def test_an_ignored_column_is_watched_for_going_blank_or_filling_up(name, make, blank):
    one, other = (frame(200, seed).assign(**{name: make(200, seed)}) for seed in (1, 2))
    assert run(one, other).pvalue > 0.05
    one[name] = one[name].mask(one.index < 60, blank)
    for pair, words in ((one, other), "missing 0% → 30%"), ((other, one), "missing 30% → 0%"):
        found = run(*pair)
        assert (found.pvalue, found.columns[0], found.column_pvalues[0]) == (0.005, name, 0.005)
        assert found.column_effects[0] == pytest.approx(0.3)
        assert blank == "N/A" or found.column_changes[0] == words
    assert np.mean(run(one, other).rows[:60] < 60) > 0.9
    assert run(other, one.assign(**{name: None})).columns[0] == name
    assert run(one, other, columns={name: "ignore"}).pvalue > 0.05


def test_cells_that_cannot_be_read_are_not_called_missing():
    X, reference = frame(200, 1), frame(250, 2)
    found = run(X.assign(age=X.age.astype(str).mask(X.index < 40, "ask")), reference)
    assert (found.columns[0], found.pvalue) == ("age", 0.005)
    assert found.column_changes[0].startswith("unreadable 0% → 20%; mean ")
    assert found.column_effects[0] == pytest.approx(0.2, abs=0.05)


def test_a_counter_of_any_name_is_no_drift_until_it_goes_blank():
    X, reference = frame(100, 1).assign(n=range(150, 250)), frame(150, 2).assign(n=range(150))
    assert run(X, reference).pvalue > 0.05
    found = run(X.assign(n=X.n.mask(X.index < 30)), reference)
    assert (found.pvalue, found.column_changes[0]) == (0.005, "missing 0% → 30%")


def test_a_batch_may_come_without_the_serial_number():
    X, reference = frame(100, 1), frame(150, 2).assign(id=range(150))
    assert run(X, reference).pvalue > 0.05


def test_typed_amounts_and_gaps_in_arrays_give_the_clean_frames_result():
    X, reference = (frame(100, seed)[["income", "age"]].round(2) for seed in (1, 2))
    expected = run(X, reference)
    assert_same(
        run(X.assign(income=X.income.map("${:,.2f}".format, "ignore")), reference), expected
    )
    assert run(X.to_numpy(), reference.to_numpy()).statistic == expected.statistic


def test_near_copies_in_groups_raise_no_false_alarms():
    rng, groups, pvalues = np.random.default_rng(0), np.arange(40).repeat(5), []
    for _ in range(20):
        rows = rng.normal(size=(40, 3))[groups] + rng.normal(0, 0.01, (200, 3))
        pair, options = (rows[:100], rows[100:]), {"n_permutations": 39, "n_neighbors": 8}
        grouped = run(*pair, groups=(groups[:100], groups[100:]), **options)
        pvalues.append([run(*pair, **options).pvalue, grouped.pvalue])
    assert_allclose(np.mean(np.array(pvalues) <= 0.05, axis=0), [1, 0.05], atol=0.1)
    assert run(rows[:100] + 2, rows[100:], groups=groups).pvalue == 0.005
    with pytest.raises(ValueError, match="groups must be a pair"):
        run(*pair, groups=groups[:100])
    with pytest.raises(ValueError, match="for the reference contains a missing label in row 5"):
        run(*pair, groups=np.where(groups == 21, np.nan, groups))


@pytest.mark.parametrize("count", [20, 100])
def test_the_level_is_exact_when_most_rows_lie_outside_the_sample(monkeypatch, count):
    monkeypatch.setattr("nnklearn._analysis.drift.permutations.MOST_SAMPLED", 60)
    rng, pvalues = np.random.default_rng(0), []
    for seed in range(50):
        rows = np.c_[rng.lognormal(size=400), rng.integers(3, size=400)]
        options = {"n_neighbors": 8, "n_permutations": 39, "random_state": seed}
        pvalues.append(run(rows[:count], rows[count:], **options).pvalue)
    assert stats.kstest(pvalues, "uniform").pvalue > 0.05


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, sparse.csr_array])
def test_rows_outside_the_sample_count(monkeypatch, form):
    monkeypatch.setattr("nnklearn._analysis.drift.permutations.MOST_SAMPLED", 600)
    monkeypatch.setattr("nnklearn._analysis.drift.pooling._FEW_VALUES", 0)
    monkeypatch.setattr("nnklearn._analysis.drift.pooling._DENSE_SHARE", 2)
    rows = np.random.default_rng(0).normal(size=(6000, 3))
    rows[:3000, 1] += 0.15
    found = run(form(rows[:3000]), form(rows[3000:]))
    assert (found.pvalue, found.columns[0]) == (0.005, 1)
    expected = stats.ranksums(rows[:3000, 1], rows[3000:, 1]).statistic
    assert found.column_scores[0] == pytest.approx(expected, rel=0.1)
    assert rows[found.rows[:300], 1].mean() > 1


def test_errors_name_the_cause():
    table = frame(20, 0)
    for X, reference, message in (
        (NEW[:3], OLD, "X has 3 rows"),
        (NEW, OLD * np.inf, "reference contains infinity"),
        (NEW[:, :3], OLD, "X has 3 columns"),
        (table.drop(columns="age"), table, "lacks 'age'"),
        (table.assign(age=1e200), table, "'age' contains a value beyond"),
    ):
        with pytest.raises(ValueError, match=message):
            run(X, reference)
    with pytest.raises(ValueError, match="precomputed"):
        run(NEW, OLD, kernel="precomputed")
