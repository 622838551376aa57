"""Exact nearest neighbours and non-negative kernel regression (NNK).

One pipeline serves everything: an exact search finds each query's candidates, a kernel gives their
Gram matrix, and a small non-negative quadratic program keeps and weights the few that surround the
query. `Index` is the search, `nnk_neighbors` the whole pipeline, and the estimators and
applications are short pieces of Python over its `Polytopes`.
"""

from importlib import import_module as _import_module
from importlib.metadata import version as _version
from types import ModuleType as _ModuleType

from nnklearn import audit, bounds, fewshot, images
from nnklearn._config import show_config
from nnklearn._distance import DatasetDistance, dataset_distance, dataset_distance_matrix
from nnklearn._estimators.knn import KNeighborsClassifier, KNeighborsRegressor
from nnklearn._estimators.means import NNKMeans
from nnklearn._estimators.neighbors import KNeighborsTransformer, NearestNeighbors
from nnklearn._estimators.nnk import NNKClassifier, NNKRegressor
from nnklearn._estimators.predictor import Explanation
from nnklearn._estimators.spreading import NNKLabelSpreading
from nnklearn._estimators.tuned import NNKClassifierCV, NNKRegressorCV
from nnklearn._estimators.unsupervised import NNKOutlierDetector, NNKTransformer
from nnklearn._graph import nnk_graph
from nnklearn._index import Index, Neighbors
from nnklearn._leave_one_out import LeaveOneOut, compare_features, leave_one_out
from nnklearn._own_kernel import solve_nnk
from nnklearn._pipeline import nnk_neighbors
from nnklearn._polytopes import Polytopes
from nnklearn._power_law import PowerLaw, fit_power_law
from nnklearn._recall import candidate_recall
from nnklearn._two_sample import TwoSampleTest, two_sample_test

__version__ = _version("nnklearn")

__all__ = [
    "DatasetDistance",
    "Explanation",
    "Index",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "LeaveOneOut",
    "NNKClassifier",
    "NNKClassifierCV",
    "NNKLabelSpreading",
    "NNKMeans",
    "NNKOutlierDetector",
    "NNKRegressor",
    "NNKRegressorCV",
    "NNKTransformer",
    "NearestNeighbors",
    "Neighbors",
    "Polytopes",
    "PowerLaw",
    "TwoSampleTest",
    "audit",
    "bounds",
    "candidate_recall",
    "compare_features",
    "dataset_distance",
    "dataset_distance_matrix",
    "fewshot",
    "fit_power_law",
    "images",
    "leave_one_out",
    "nnk_graph",
    "nnk_neighbors",
    "show_config",
    "solve_nnk",
    "two_sample_test",
]

# Pickles name a class by its module. The public one stays put when the private ones move.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__


def __getattr__(name: str) -> _ModuleType:
    """The submodules that need an extra are imported on first use."""
    if name in ("distributed", "features", "plot"):
        return _import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
