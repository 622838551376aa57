"""One of everything that can be saved. Run as a script, it wrote version_1.pickle.

That file stands for what users have stored, so it is never written again. It was written under
NumPy 1.26, whose pickles every later NumPy reads.
"""

import pickle
from pathlib import Path

import numpy as np
from scipy import sparse

import nnklearn

X = (np.arange(96).reshape(24, 4) ** 2 % 97).astype(np.float32)
y = np.arange(24) % 3
Q = X[:5, ::-1] + 0.5


def objects():
    names = [name for name in nnklearn.__all__ if hasattr(getattr(nnklearn, name), "fit")]
    estimators = {name: getattr(nnklearn, name)() for name in names} | {
        "weighted": nnklearn.NNKClassifier(bandwidth="global", class_weight={0: 2}),
        "other metric": nnklearn.KNeighborsRegressor(metric="canberra", weights="kernel"),
        "RadiusNeighborsClassifier": nnklearn.RadiusNeighborsClassifier(50, outlier_label=0),
        "RadiusNeighborsRegressor": nnklearn.RadiusNeighborsRegressor(90),
        "NNKImputer": nnklearn.NNKImputer(missing_values=1, add_indicator=True),
        "images": nnklearn.images.DeformationClassifier(image_shape=(2, 2)),
    }
    return {
        "index": nnklearn.Index(X, metric="minkowski", p=3),
        "sparse index": nnklearn.Index(sparse.csr_array(X), metric="cosine"),
        **{name: estimator.fit(X, y) for name, estimator in estimators.items()},
    }


def answer(loaded):
    methods = ("search", "predict_proba", "decision_function", "transform", "predict", "kneighbors")
    result = next(getattr(loaded, name) for name in methods if hasattr(loaded, name))(Q)
    return result.toarray() if sparse.issparse(result) else np.asarray(result)


if __name__ == "__main__":
    with (Path(__file__).parent / "version_1.pickle").open("xb") as file:
        pickle.dump({name: (one, answer(one)) for name, one in objects().items()}, file, 4)
