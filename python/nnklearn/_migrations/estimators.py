"""How formats 1 to 3 saved the estimators, apart from what `_learn` adds."""

from typing import NamedTuple

import numpy as np

from nnklearn._estimators.dropin.local_outliers import LocalOutlierFactor
from nnklearn._estimators.dropin.neighborhood import Neighborhood
from nnklearn._estimators.fitted import SavedRows
from nnklearn._estimators.kernel_search import NNKEstimator
from nnklearn._estimators.ledger import Ledger
from nnklearn._estimators.nnk.spreading import NNKLabelSpreading
from nnklearn._estimators.nnk.tuned import NNKClassifierCV, NNKRegressorCV
from nnklearn._estimators.predictor import PredictingEstimator
from nnklearn._estimators.targets import LabelColumns, Labels, Targets, Values
from nnklearn._estimators.unsupervised.gaussian_model import GaussianModel
from nnklearn._estimators.unsupervised.imputer import NNKImputer
from nnklearn._estimators.unsupervised.means import NNKMeans
from nnklearn._estimators.unsupervised.outliers import NNKOutlierDetector
from nnklearn._estimators.unsupervised.rarity import Rarity
from nnklearn._migrations.frames import schema_of_format_3
from nnklearn._migrations.imputer import ParsingLayout
from nnklearn._nnk.pipeline import residuals
from nnklearn._nnk.setting import Setting
from nnklearn._nnk.stored import Stored
from nnklearn._search.index import columns_of
from nnklearn._search.searcher import Queries, Searcher
from nnklearn._util.saved_forms import plain, saved_as
from nnklearn._util.saving import State
from nnklearn._util.types import Floats
from nnklearn.images import DeformationClassifier

# For each class, the saved name of each old attribute whose value needs no conversion.
_SAVED_NAMES: dict[type | tuple[type, ...], dict[str, str]] = {
    PredictingEstimator: {"_target_columns": "target_names"},
    (NNKClassifierCV, NNKRegressorCV): {
        "n_neighbors_": "n_neighbors",
        "kernel_": "kernel",
        "alpha_": "alpha",
        "best_params_": "best_params",
        "best_score_": "best_score",
        "cv_results_": "cv_results",
    },
    NNKLabelSpreading: {
        "classes_": "classes",
        "label_distributions_": "distributions",
        "transduction_": "transduction",
        "n_iter_": "n_iterations",
    },
    NNKMeans: {
        "cluster_centers_": "atoms",
        "labels_": "labels",
        "inertia_": "inertia",
        "n_iter_": "n_iterations",
    },
    NNKImputer: {"_kept": "kept", "_rows": "rows", "_scores": "scores", "_flagged": "flagged"},
    NNKOutlierDetector: {
        "offset_": "offset",
        "_distinct": "distinct",
        "_near": "near",
        "_radii": "radii",
        "_usual_radius": "usual_radius",
        "_usual_copies": "usual_copies",
        "_own_rarities": "own_rarities",
        "_rarity_scale": "rarity_scale",
    },
    Neighborhood: {"effective_metric_": "metric", "effective_metric_params_": "metric_params"},
    LocalOutlierFactor: {
        "n_neighbors_": "n_neighbors",
        "_kth_distances": "kth_distances",
        "_densities": "densities",
        "negative_outlier_factor_": "scores",
        "offset_": "offset",
    },
    DeformationClassifier: {
        "image_shape_": "image_shape",
        "_rows": "rows",
        "_peak": "peak",
        "_blur": "blur",
        "classes_": "classes",
        "_targets": "codes",
        "_index": "index",
    },
}
# These follow from the rest, and are no longer stored.
_DERIVED = "_class_weights", "_weighed", "outputs_2d_", "n_samples_fit_", "_n_features_out"


@saved_as("residual scorer")
class ResidualScorer(NamedTuple):
    """In format 1, an outlier's score was its negated residual. Today's score needs a refit."""

    def scores(self, searcher: Searcher, queries: Queries, setting: Setting) -> Floats:
        asked = queries._replace(skip_equal=queries.table is not None)
        return -residuals(searcher, asked, setting)


def taken_out(state: State, saved_names: dict[str, str]) -> State:
    """Take those attributes out of an old state, and return them under their saved names."""
    return {new: plain(state.pop(old)) for old, new in saved_names.items() if old in state}


def converted_parameters(state: State) -> State:
    """In formats 1 and 2, candidates="approximate" stood for a recall below 1."""
    if not (isinstance(state.get("candidates"), str) and state["candidates"] == "approximate"):
        return dict(state)
    recall = state.get("recall", 1)
    return state | {"candidates": None, "recall": 0.95 if recall == 1 else recall}


def common_fit(state: State) -> State:
    """Take out what every estimator records about its columns."""
    if "n_features_in_" in state and "_columns" not in state:  # Formats 1 and 2 lacked it.
        names = state.get("feature_names_in_")
        state["_columns"] = columns_of(state.get("index_")) if names is None else tuple(names)
    saved_names = {
        "n_features_in_": "n_columns",
        "feature_names_in_": "feature_names",
        "_columns": "column_names",
    }
    return taken_out(state, saved_names)


def _targets(state: State) -> Targets:
    entries, classes = state.pop("_targets"), state.pop("classes_", None)
    weights, declared = state.pop("_row_weights", None), state.pop("_declared", None)
    if classes is None:
        return Values(entries, weights)
    if isinstance(classes, list):
        outputs = zip(classes, entries.T, declared or [None] * len(classes), strict=True)
        return LabelColumns(
            [
                Labels(known, np.ascontiguousarray(codes), weights, kept)
                for known, codes, kept in outputs
            ]
        )
    if declared is None:  # In format 1, a class with no row can only have been declared.
        declared = np.delete(classes, entries)
    return Labels(classes, entries, weights, declared)


def _stored_rows(state: State) -> SavedRows:
    index, matrix = state.pop("index_"), state.pop("_rows")
    rows, bandwidth = matrix if index is None else index, state.pop("bandwidth_", None)
    if "_targets" not in state:
        return SavedRows(rows, None, None, bandwidth)
    if index is None:
        n_rows = len(state["_targets"])
        numbers, n_numbers = state.pop("_numbering", (np.arange(n_rows), n_rows))
    else:
        stored = Stored.of_index(index)
        numbers, n_numbers = stored.numbers(), stored.searcher.n_numbers
    labels = state.pop("_row_labels", None)  # There was one for every number ever given.
    ledger = Ledger.of_numbers(numbers, n_numbers, None if labels is None else labels[numbers])
    return SavedRows(rows, _targets(state), ledger, bandwidth)


def _imputer_parts(state: State) -> State:
    parts: State = {"models": [GaussianModel(*model) for model in state.pop("_models")]}
    if layout := state.pop("_layout", None):
        schema = schema_of_format_3(layout["schema"])
        parts["layout"] = ParsingLayout(
            schema, layout["projections"], layout["levels"], layout["types"], {}
        )
    return parts


def _detector_parts(state: State) -> State:
    parts: State = {} if "_radii" in state else {"scorer": ResidualScorer()}
    if scaling := state.pop("_scaling", None):
        schema = schema_of_format_3(scaling["schema"])
        parts["scaling"] = {"is": "scaling"} | scaling | {"schema": schema}
    if rarity := state.pop("_rarity", None):
        parts["rarity"] = Rarity(*rarity)
    return parts


def plain_fit(state: State, owner: type) -> State:
    """Take out the fitted attributes of an estimator that learns no metric."""
    fit: State = {}
    if issubclass(owner, NNKEstimator | Neighborhood) and "index_" in state:
        fit["stored"] = _stored_rows(state)
        if issubclass(owner, NNKOutlierDetector):
            fit |= _detector_parts(state)
    if issubclass(owner, NNKImputer) and "_models" in state:
        fit |= _imputer_parts(state)
    for classes, saved_names in _SAVED_NAMES.items():
        if issubclass(owner, classes):
            fit |= taken_out(state, saved_names)
    for name in _DERIVED:
        state.pop(name, None)
    return fit
