"""Fast, exact nearest neighbours, and non-negative kernel regression (NNK).

kNN takes a query's k nearest rows. NNK keeps only the few of those that surround the query, and
weights them. `KNeighborsClassifier` and its relatives replace scikit-learn's classes of the same
names, and `NNKClassifier` and `NNKRegressor` predict by NNK. `benchmark` shows what either would
gain on your data.

One pipeline serves everything. An exact search finds each query's nearest rows, a kernel measures
their similarities, and a small quadratic program gives their weights. `Index` is that search, and
`nnk_neighbors` is the whole pipeline.
"""

from importlib import import_module as _import_module
from importlib.metadata import version as _version
from types import ModuleType as _ModuleType

from nnklearn import audit, bounds, fewshot, images
from nnklearn._analysis.comparison.benchmark import benchmark
from nnklearn._analysis.comparison.result import Benchmark
from nnklearn._analysis.distance.datasets import (
    DatasetDistance,
    dataset_distance,
    dataset_distance_matrix,
)
from nnklearn._analysis.distance.power_law import PowerLaw, fit_power_law
from nnklearn._analysis.drift.two_sample import TwoSampleTest, two_sample_test
from nnklearn._analysis.graphs import nnk_graph
from nnklearn._analysis.leave_one_out import LeaveOneOut, compare_features, leave_one_out
from nnklearn._analysis.recall import candidate_recall
from nnklearn._data.frames import Columns, ColumnSummary, describe_columns
from nnklearn._estimators.dropin.knn import KNeighborsClassifier, KNeighborsRegressor
from nnklearn._estimators.dropin.local_outliers import LocalOutlierFactor
from nnklearn._estimators.dropin.neighbor_graphs import kneighbors_graph, radius_neighbors_graph
from nnklearn._estimators.dropin.neighbors import (
    KNeighborsTransformer,
    NearestNeighbors,
    RadiusNeighborsTransformer,
)
from nnklearn._estimators.dropin.radius import RadiusNeighborsClassifier, RadiusNeighborsRegressor
from nnklearn._estimators.nnk.spreading import NNKLabelSpreading
from nnklearn._estimators.nnk.supervised import Explanation, NNKClassifier, NNKRegressor
from nnklearn._estimators.nnk.tuned import NNKClassifierCV, NNKRegressorCV
from nnklearn._estimators.unsupervised.imputer import NNKImputer
from nnklearn._estimators.unsupervised.means import NNKMeans
from nnklearn._estimators.unsupervised.outlier_explanation import OutlierExplanation
from nnklearn._estimators.unsupervised.outliers import NNKOutlierDetector
from nnklearn._estimators.unsupervised.transformer import NNKTransformer
from nnklearn._learn.auto.classifier import AutoNNKClassifier
from nnklearn._learn.auto.explain import AutoExplanation
from nnklearn._learn.auto.regressor import AutoNNKRegressor
from nnklearn._learn.metric import LearnedMetric
from nnklearn._migrations import pickles as _pickles
from nnklearn._migrations import store as _older_stores
from nnklearn._nnk.pipeline import nnk_neighbors
from nnklearn._nnk.polytopes import Polytopes
from nnklearn._nnk.solve import solve_nnk
from nnklearn._search.config import show_config
from nnklearn._search.duplicates import find_duplicates
from nnklearn._search.index import Index
from nnklearn._search.results import Neighbors
from nnklearn._store.results import Matches, Records
from nnklearn._store.store import Store
from nnklearn._util import saving as _saving

__version__ = _version("nnklearn")

__all__ = [
    "AutoExplanation",
    "AutoNNKClassifier",
    "AutoNNKRegressor",
    "Benchmark",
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
    "benchmark",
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

_pickles.open_older_pickles()
_older_stores.open_older_stores()


def __getattr__(name: str) -> _ModuleType:
    """Import a submodule that needs an optional dependency when it is first used."""
    if name in ("distributed", "features", "langchain", "plot"):
        return _import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
