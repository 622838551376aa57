import numpy as np
import pandas as pd
import pytest
import samples
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, OneHotEncoder, StandardScaler, TargetEncoder

from nnklearn import NNKClassifier, leave_one_out

X, y = samples.blobs(60, apart=0.6)
FRAME = pd.DataFrame(X, columns=list("abcdef")).assign(town=list("xyz") * 20)


class PeeksIfItCan(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.shift_ = 0 if y is None else np.mean(y)
        return self

    def transform(self, X):
        return X + self.shift_


def test_steps_are_fitted_once_and_named():
    columns = make_column_transformer((OneHotEncoder(), ["town"]), remainder=StandardScaler())
    pipeline = make_pipeline(
        columns, "passthrough", Normalizer(), make_pipeline(PCA(4), NNKClassifier(9))
    )
    found = leave_one_out(pipeline, FRAME, y)
    assert not hasattr(columns, "transformers_")
    rows = make_pipeline(columns, Normalizer(), PCA(4)).fit_transform(FRAME)
    assert_array_equal(found.probabilities, leave_one_out(NNKClassifier(9), rows, y).probabilities)
    assert found.seen_by == ("columntransformer", "pca")


@pytest.mark.parametrize(
    "step",
    [
        SelectKBest(k=2),
        LinearDiscriminantAnalysis(),
        make_column_transformer((TargetEncoder(), [0])),
        make_pipeline(StandardScaler(), PeeksIfItCan()),
    ],
)
def test_a_step_that_reads_the_labels_is_refused(step):
    pipeline = make_pipeline(step, NNKClassifier())
    with pytest.raises(ValueError, match=f"'{pipeline.steps[0][0]}' learns from the labels"):
        leave_one_out(pipeline, X, y)
