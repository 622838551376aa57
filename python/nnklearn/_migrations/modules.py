"""The private modules in which earlier releases defined the public classes and functions.

An instance is pickled under its class's public name. A function, or a class itself, is different:
pickle names it by the module that defines it, as in a `functools.partial` or a grid of settings.
Python offers no hook for that, short of a false `__module__` that would hide the source from
`inspect`. So every module that a release has used stays importable.
"""

import pkgutil
import sys
from types import ModuleType

from nnklearn._learn.auto.explain import Halves

# In format 1, these modules lay at the top of the package. The package now stands in for each.
_FORMAT_1 = "config distance graph leave_one_out own_kernel pipeline power_law recall two_sample"

# The public names that each module defined in format 3, whether or not they have moved since.
_FORMAT_3 = {
    "_analysis.distance": "DatasetDistance dataset_distance dataset_distance_matrix",
    "_analysis.graphs": "nnk_graph",
    "_analysis.leave_one_out": "LeaveOneOut compare_features leave_one_out",
    "_analysis.power_law": "PowerLaw fit_power_law",
    "_analysis.recall": "candidate_recall",
    "_analysis.report.result": "audit.Finding audit.Report",
    "_analysis.suspects": "audit.Suspects",
    "_analysis.two_sample": "TwoSampleTest two_sample_test",
    "_data.frames.description": "ColumnSummary Columns",
    "_data.frames.schema": "describe_columns",
    "_estimators.imputer": "NNKImputer",
    "_estimators.knn": "KNeighborsClassifier KNeighborsRegressor",
    "_estimators.local_outliers": "LocalOutlierFactor",
    "_estimators.means": "NNKMeans",
    "_estimators.neighbor_graphs": "kneighbors_graph radius_neighbors_graph",
    "_estimators.neighbors": "KNeighborsTransformer NearestNeighbors RadiusNeighborsTransformer",
    "_estimators.nnk": "Explanation NNKClassifier NNKRegressor",
    "_estimators.outlier_explanation": "OutlierExplanation",
    "_estimators.outliers": "NNKOutlierDetector",
    "_estimators.radius": "RadiusNeighborsClassifier RadiusNeighborsRegressor",
    "_estimators.spreading": "NNKLabelSpreading",
    "_estimators.tuned": "NNKClassifierCV NNKRegressorCV",
    "_estimators.unsupervised": "NNKTransformer",
    "_learn.classifier": "AutoNNKClassifier",
    "_learn.explain": "AutoExplanation",
    "_learn.metric": "LearnedMetric",
    "_learn.regressor": "AutoNNKRegressor",
    "_nnk.pipeline": "nnk_neighbors",
    "_nnk.polytopes": "Polytopes",
    "_nnk.solve": "solve_nnk",
    "_search.config": "show_config",
    "_search.duplicates": "find_duplicates",
    "_search.index": "Index",
    "_search.results": "Neighbors",
    "_store.store": "Matches Records Store",
    "fewshot._classify": "fewshot.Prediction fewshot.classify",
    "fewshot._episodes": (
        "fewshot.Episodes fewshot.Evaluation fewshot.evaluate fewshot.sample_episodes"
    ),
}


def restore_old_modules() -> None:
    for module in _FORMAT_1.split():
        sys.modules[f"nnklearn._{module}"] = sys.modules["nnklearn"]
    for module, names in _FORMAT_3.items():
        # A module or a folder that has the old path today gains the names that it lacks.
        path = f"nnklearn.{module}"
        stand_in = sys.modules.setdefault(path, ModuleType(path))
        for name in names.split():
            public = pkgutil.resolve_name(f"nnklearn:{name}")
            vars(stand_in).setdefault(name.rpartition(".")[2], public)
    # A public method returns this named tuple, which has no public name of its own.
    vars(sys.modules["nnklearn._learn.explain"])["Halves"] = Halves
