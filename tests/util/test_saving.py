import copy
import gzip
import io
import pickle
import pickletools
import pkgutil
from itertools import product
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from saved import make_release_42b8f91 as latest
from saved import make_release_42b8f91_converted as resaved
from saved import make_release_42b8f91_readings as readings
from saved import make_release_64bda94 as release
from saved import make_version_1 as cases
from saved import make_version_2 as second
from saved import make_version_2_estimators as converted
from saved import make_version_3 as third
from saved import make_version_4 as fourth
from saved import make_version_5 as fifth

import nnklearn
from nnklearn._data.frames import Schema, read
from nnklearn._estimators.base import Estimator
from nnklearn._util import saved_forms

# The Auto estimators are fitted again when they open: see learn/test_format_2.py.
CONVERTED = {"unlearned", "auto classifier", "auto regressor", "embedding"}
OBJECTS = cases.objects()
with gzip.open(Path(release.__file__).with_name("release_64bda94.pickle.gz")) as file:
    RELEASED = pickle.load(file)
with gzip.open(second.FILE) as file:
    SECOND = pickle.load(file)
with gzip.open(third.FILE) as file:
    THIRD = pickle.load(file)
with gzip.open(latest.FILE) as file:
    LATEST = pickle.load(file)
with gzip.open(resaved.FILE) as file:
    RESAVED = pickle.load(file)
with gzip.open(readings.FILE) as file:
    READINGS = pickle.load(file)
with gzip.open(fourth.FILE) as file:
    FOURTH = pickle.load(file)
with gzip.open(fifth.FILE) as file:
    FIFTH = pickle.load(file)


@pytest.mark.parametrize("name", OBJECTS)
@pytest.mark.parametrize("mmap_mode", [None, "r"])
def test_joblib_round_trips_on_another_instruction_set(name, mmap_mode, tmp_path, monkeypatch):
    joblib.dump(OBJECTS[name], tmp_path / "saved")
    monkeypatch.setenv("NNKLEARN_SIMD", "portable")
    loaded = joblib.load(tmp_path / "saved", mmap_mode=mmap_mode)
    assert_allclose(cases.answer(loaded), cases.answer(OBJECTS[name]), atol=1e-9)


def test_a_read_only_model_can_still_grow(tmp_path):
    joblib.dump(nnklearn.NNKClassifier().fit(cases.X[:9], cases.y[:9]), tmp_path / "saved")
    grown = joblib.load(tmp_path / "saved", mmap_mode="r").partial_fit(cases.X[9:], cases.y[9:])
    assert_array_equal(
        cases.answer(grown), cases.answer(nnklearn.NNKClassifier().fit(cases.X, cases.y))
    )


def test_only_public_names_and_numpy_are_stored():
    named = {
        arg.split()[0]
        for op, arg, _ in pickletools.genops(pickle.dumps(OBJECTS, 3))
        if op.name == "GLOBAL"
    }
    assert {name for name in named if not name.startswith("numpy")} == {"nnklearn"}
    assert b"nnklearn._" not in pickle.dumps([OBJECTS, release.records()], 3)


def test_the_file_of_version_1_opens_whole():
    saved = pickle.loads((Path(cases.__file__).parent / "version_1.pickle").read_bytes())
    assert len(saved) == 17
    for loaded, expected in saved.values():
        assert_allclose(cases.answer(loaded), expected, atol=1e-9)


def assert_holds(found, expected, tolerance=1e-6):
    """A later release may add attributes and fields."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert_holds(found[name], value, tolerance)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_holds(*pair, tolerance)
    elif np.asarray(expected).dtype.kind == "f":
        assert_allclose(found, expected, atol=tolerance)
    else:
        assert_array_equal(found, expected)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", RELEASED["objects"])
def test_what_the_release_stored_answers_as_it_did_and_can_be_stored_again(name):
    saved, queries, expected = RELEASED["objects"][name]
    loaded = pickle.loads(saved)
    assert_holds(release.answers(loaded, queries), expected)
    assert_holds(release.answers(pickle.loads(pickle.dumps(loaded)), queries), expected)
    assert repr(loaded).startswith(type(loaded).__name__)


def test_the_releases_records_functions_and_unfitted_estimators_open():
    for saved, expected in RELEASED["records"]:
        loaded = pickle.loads(saved)
        assert_holds(release.plain(pickle.loads(pickle.dumps(loaded))), expected)
        assert repr(loaded).startswith(type(loaded).__name__)
    for name, saved in RELEASED["functions"].items():
        assert pickle.loads(saved) is getattr(nnklearn, name)
    nnk, knn = pickle.loads(RELEASED["unfitted"])
    assert nnk.get_params() == nnklearn.NNKClassifier(7).get_params()
    assert knn.get_params() == nnklearn.KNeighborsRegressor(p=1).get_params()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", sorted(SECOND["objects"].keys() - CONVERTED))
def test_what_version_2_stored_answers_as_it_did(name):
    saved, kind, expected = SECOND["objects"][name]
    # A learned metric's rows are in float32, which each BLAS rounds in its own way.
    assert_holds(second.answers(pickle.loads(saved), kind), expected, 1e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", THIRD["objects"])
def test_what_version_3_stored_answers_as_it_did(name):
    saved, kind, expected = THIRD["objects"][name]
    assert_holds(third.answers(pickle.loads(saved), kind), expected, 1e-3)


def test_the_records_of_versions_2_and_3_open():
    for saved, expected in SECOND["records"] + THIRD["records"]:
        assert_holds(release.plain(pickle.loads(saved)), expected)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_version_2s_approximate_candidates_become_a_recall_and_its_columns_are_known():
    models = pickle.loads(converted.FILE.read_bytes())
    for name, recall in [("approximate", 0.95), ("with a recall", 0.8)]:
        assert models[name].get_params() == nnklearn.NNKRegressor(5, recall=recall).get_params()
    assert_allclose(models["approximate"].predict(converted.X), converted.y)
    assert_allclose(models["on an index"].predict(converted.FRAME[list("cba")]), converted.y)


@pytest.fixture
def no_fitting(monkeypatch):
    """Make every estimator's fit fail, and the learning of a metric too."""

    def refuse(*_, **__):
        raise AssertionError("The model was fitted again.")

    for cls in latest.public_callables().values():
        if hasattr(cls, "fit"):
            monkeypatch.setattr(cls, "fit", refuse)
    monkeypatch.setattr("nnklearn._learn.fitting.Fitting.__init__", refuse)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_the_guard_against_fitting_notices_the_conversion_of_format_2(no_fitting):
    with pytest.raises(AssertionError, match="fitted again"):
        pickle.loads(SECOND["objects"]["auto classifier"][0])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize(
    ("version", "name", "kind"),
    [(3, *key) for key in LATEST["objects"]] + [(4, *key) for key in FOURTH["objects"]],
)
def test_release_42b8f91s_and_version_4s_models_answer_and_change_as_they_did_with_no_fit(
    version, name, kind, no_fitting
):
    saved, expected, expected_after_changes = {3: LATEST, 4: FOURTH}[version]["objects"][name, kind]
    loaded = pickle.loads(saved)
    # A learned metric's rows are in float32, which each BLAS rounds in its own way.
    tolerance = 1e-3 if isinstance(loaded, latest.AUTO | nnklearn.LearnedMetric) else 1e-6
    for model in (pickle.loads(pickle.dumps(loaded)), loaded):
        assert_holds(latest.answers(model, kind), expected, tolerance)
        assert_holds(latest.answers_after_changes(model, kind), expected_after_changes, tolerance)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("models", [RESAVED, FOURTH["converted"]], ids=["3", "4"])
def test_a_model_that_a_later_version_converted_and_saved_is_not_fitted_again(models, no_fitting):
    for saved, asked, expected in models.values():
        assert_holds(resaved.answers(pickle.loads(saved), asked), expected, 1e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize(
    ("version", "name"),
    [("3", name) for name in READINGS] + list(product(["3 saved again", "4"], fourth.READERS)),
)
def test_a_model_of_release_42b8f91_or_version_4_reads_its_columns_as_it_did(
    version, name, no_fitting
):
    files = {"3": READINGS, "3 saved again": FOURTH["old readings"], "4": FOURTH["readings"]}
    saved, expected = files[version][name]
    loaded = pickle.loads(saved)
    for model in (loaded, pickle.loads(pickle.dumps(loaded))):
        assert_holds(readings.answers(model), expected, 1e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_new_fit_reads_each_of_those_columns_in_another_way_than_the_release():
    X, _, Q = readings.sample()
    schemas = pickle.loads(READINGS["imputer"][0])._layout.schema, Schema.fitted(read(X))
    with pytest.warns(UserWarning, match="'level'.*'<0.2'"):
        old, new = (np.split(s.codes(read(Q)), s.starts[1:-1], axis=1) for s in schemas)
    assert not any(np.array_equal(*pair, equal_nan=True) for pair in zip(old, new, strict=True))


def test_version_4_keeps_a_detector_of_embeddings():
    saved, expected = FOURTH["embeddings"]
    detector = pickle.loads(saved)
    assert detector.kernel_ == "cosine"
    assert_allclose(detector.score_samples(fourth.embeddings()[100:]), expected, atol=1e-4)


def test_version_4_keeps_fields_of_text_and_vectors():
    saved, expected = FOURTH["other fields"]
    assert_allclose(pickle.loads(saved).score_samples(fourth.other_fields()), expected, atol=1e-4)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_version_4_keeps_the_limits_of_later_queries():
    saved, expected = FOURTH["dated"]
    assert_allclose(fourth.limits(pickle.loads(saved)), expected, atol=1e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", FIFTH)
def test_version_5_keeps_its_trees(name, no_fitting):
    saved, expected = FIFTH[name]
    assert_holds(fifth.answers(pickle.loads(saved)), expected, 1e-3)


def test_the_files_of_versions_4_and_5_have_every_saved_form_and_no_private_path():
    entries = [*FOURTH["objects"].values(), *FOURTH["converted"].values(), FOURTH["other fields"]]
    entries += [*FOURTH["old readings"].values(), FOURTH["dated"], *FIFTH.values()]
    texts = {
        argument
        for saved, *_ in entries
        for _, argument, _ in pickletools.genops(saved)
        if isinstance(argument, str)
    }
    assert {form.tag for form in saved_forms._FORMS.values()} - texts == set()
    assert not [text for text in texts if text.startswith("nnklearn._")]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_no_fitted_attribute_is_saved_under_its_own_name():
    """An attribute that its class's schema lacks would be, and could then not be renamed."""
    opened = [pickle.loads(saved) for saved, *_ in LATEST["objects"].values()]
    fitted = [*latest.on_any_rows("frame").values(), *latest.on_arrays().values()]
    fitted += [nnklearn.NNKImputer().fit(cases.X), nnklearn.LearnedMetric().fit([[0], [1]], [0, 1])]
    for model in opened + fitted:
        if isinstance(model, Estimator):
            state = pickle.loads(pickle.dumps(model)).__getstate__()
            assert state.keys() == {*model.get_params(deep=False), "format_version", "saved_fit"}


def test_an_attribute_can_be_renamed_by_changing_its_entry_in_the_schema(monkeypatch):
    saved, expected, _ = FOURTH["objects"]["means", "rows"]
    monkeypatch.setitem(nnklearn.NNKMeans._SAVED, "inertia", "cost_")
    assert pickle.loads(saved).cost_ == expected["inertia_"]


def test_release_42b8f91s_records_open_and_print():
    for saved, expected in LATEST["records"]:
        loaded = pickle.loads(saved)
        assert_holds(latest.plain(pickle.loads(pickle.dumps(loaded))), expected)
        assert repr(loaded)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_release_42b8f91s_classes_functions_and_unfitted_estimators_open():
    for name, saved in LATEST["callables"].items():
        assert pickle.loads(saved) is pkgutil.resolve_name(name)
    assert pickle.loads(b"cnnklearn._learn.explain\nHalves\n.")._fields[0] == "baseline"
    for name, saved in LATEST["unfitted"].items():
        # A saved estimator keeps the default of its day.
        then = {"kernel": "gaussian"} if name.endswith("NNKOutlierDetector") else {}
        np.testing.assert_equal(
            pickle.loads(saved).get_params(), pkgutil.resolve_name(name)(**then).get_params()
        )


@pytest.mark.parametrize("name", LATEST["index files"])
def test_release_42b8f91s_index_files_answer_as_they_did(name):
    kind, expected = LATEST["index files"][name]
    assert_holds(latest.answers(nnklearn.Index.load(latest.index_file(name)), kind), expected)


class Mine(nnklearn.NNKClassifier):
    pass


def test_a_users_subclass_keeps_its_type():
    loaded = copy.deepcopy(Mine(3).fit(cases.X, cases.y))
    assert type(loaded) is Mine
    assert_array_equal(loaded.predict(cases.X), cases.y)


@pytest.mark.parametrize("name", ["index", "NNKClassifier"])
def test_a_newer_version_is_refused(name, monkeypatch):
    with monkeypatch.context() as future:
        future.setattr("nnklearn._util.saving.FORMAT_VERSION", 99)
        saved = pickle.dumps(OBJECTS[name])
    with pytest.raises(ValueError, match=r"format version 99.*Upgrade nnklearn"):
        pickle.load(io.BytesIO(saved))


def test_spare_room_is_not_saved():
    index = nnklearn.Index(np.zeros((1000, 10)))
    index.add(np.ones((1, 10)))
    assert len(pickle.dumps(index)) < 1001 * 80 + 1000
