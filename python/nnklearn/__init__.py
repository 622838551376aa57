"""Exact nearest neighbours and non-negative kernel regression (NNK).

One pipeline serves everything: an exact search finds each query's candidates, a kernel gives their
Gram matrix, and a small non-negative quadratic program keeps and weights the few that surround the
query. `Index` is the search, `nnk_neighbors` the whole pipeline, and the estimators and
applications are short pieces of Python over its `Polytopes`.
"""

import sys as _sys
from importlib import import_module as _import_module
from importlib.metadata import version as _version
from types import ModuleType as _ModuleType

from nnklearn import audit, bounds, fewshot, images
from nnklearn._analysis.distance import DatasetDistance, dataset_distance, dataset_distance_matrix
from nnklearn._analysis.graphs import nnk_graph
from nnklearn._analysis.leave_one_out import LeaveOneOut, compare_features, leave_one_out
from nnklearn._analysis.power_law import PowerLaw, fit_power_law
from nnklearn._analysis.recall import candidate_recall
from nnklearn._analysis.two_sample import TwoSampleTest, two_sample_test
from nnklearn._data.frames import Columns, ColumnSummary, describe_columns
from nnklearn._estimators.imputer import NNKImputer
from nnklearn._estimators.knn import KNeighborsClassifier, KNeighborsRegressor
from nnklearn._estimators.local_outliers import LocalOutlierFactor
from nnklearn._estimators.means import NNKMeans
from nnklearn._estimators.neighbor_graphs import kneighbors_graph, radius_neighbors_graph
from nnklearn._estimators.neighbors import (
    KNeighborsTransformer,
    NearestNeighbors,
    RadiusNeighborsTransformer,
)
from nnklearn._estimators.nnk import Explanation, NNKClassifier, NNKRegressor
from nnklearn._estimators.outlier_explanation import OutlierExplanation
from nnklearn._estimators.outliers import NNKOutlierDetector
from nnklearn._estimators.radius import RadiusNeighborsClassifier, RadiusNeighborsRegressor
from nnklearn._estimators.spreading import NNKLabelSpreading
from nnklearn._estimators.tuned import NNKClassifierCV, NNKRegressorCV
from nnklearn._estimators.unsupervised import NNKTransformer
from nnklearn._learn.classifier import AutoNNKClassifier
from nnklearn._learn.explain import AutoExplanation
from nnklearn._learn.metric import LearnedMetric
from nnklearn._learn.regressor import AutoNNKRegressor
from nnklearn._nnk.pipeline import nnk_neighbors
from nnklearn._nnk.polytopes import Polytopes
from nnklearn._nnk.solve import solve_nnk
from nnklearn._search.config import show_config
from nnklearn._search.duplicates import find_duplicates
from nnklearn._search.index import Index
from nnklearn._search.results import Neighbors
from nnklearn._store.store import Matches, Records, Store
from nnklearn._util import saving as _saving

__version__ = _version("nnklearn")

__all__ = [
    "AutoExplanation",
    "AutoNNKClassifier",
    "AutoNNKRegressor",
    "ColumnSummary",
    "Columns",
    "DatasetDistance",
    "Explanation",
    "Index",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "LearnedMetric",
    "LeaveOneOut",
    "LocalOutlierFactor",
    "Matches",
    "NNKClassifier",
    "NNKClassifierCV",
    "NNKImputer",
    "NNKLabelSpreading",
    "NNKMeans",
    "NNKOutlierDetector",
    "NNKRegressor",
    "NNKRegressorCV",
    "NNKTransformer",
    "NearestNeighbors",
    "Neighbors",
    "OutlierExplanation",
    "Polytopes",
    "PowerLaw",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "Records",
    "Store",
    "TwoSampleTest",
    "audit",
    "bounds",
    "candidate_recall",
    "compare_features",
    "dataset_distance",
    "dataset_distance_matrix",
    "describe_columns",
    "fewshot",
    "find_duplicates",
    "fit_power_law",
    "images",
    "kneighbors_graph",
    "leave_one_out",
    "nnk_graph",
    "nnk_neighbors",
    "radius_neighbors_graph",
    "show_config",
    "solve_nnk",
    "two_sample_test",
]

for _module in (__name__, audit.__name__, bounds.__name__, fewshot.__name__, images.__name__):
    _saving.save_under_public_names(_module)
_new = _saving.new_instance  # Pickles call it by this name.

# A pickle names a function by its private module, and these held public ones in format 1.
_MOVED = "config distance graph leave_one_out own_kernel pipeline power_law recall two_sample"
for _module in _MOVED.split():
    _sys.modules[f"{__name__}._{_module}"] = _sys.modules[__name__]


def __getattr__(name: str) -> _ModuleType:
    """The submodules that need an extra are imported on first use."""
    if name in ("distributed", "features", "langchain", "plot"):
        return _import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
