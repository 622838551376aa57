"""Exact nearest neighbours and non-negative kernel regression (NNK).

One pipeline serves everything: an exact search finds each query's candidates, a kernel gives their
Gram matrix, and a small non-negative quadratic program keeps and weights the few that surround the
query. `Index` is the search, `nnk_neighbors` the whole pipeline, and the estimators and
applications are short pieces of Python over its `Polytopes`.
"""

from importlib.metadata import version as _version

from nnklearn._config import show_config
from nnklearn._estimators.knn import KNeighborsClassifier, KNeighborsRegressor
from nnklearn._estimators.neighbors import KNeighborsTransformer, NearestNeighbors
from nnklearn._estimators.nnk import Explanation, NNKClassifier, NNKRegressor
from nnklearn._index import Index, Neighbors
from nnklearn._own_kernel import solve_nnk
from nnklearn._pipeline import nnk_neighbors
from nnklearn._polytopes import Polytopes

__version__ = _version("nnklearn")

__all__ = [
    "Explanation",
    "Index",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "NNKClassifier",
    "NNKRegressor",
    "NearestNeighbors",
    "Neighbors",
    "Polytopes",
    "nnk_neighbors",
    "show_config",
    "solve_nnk",
]

# Pickles name a class by its module. The public one stays put when the private ones move.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
