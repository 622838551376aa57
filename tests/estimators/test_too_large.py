"""A table of rows by classes that cannot fit is refused before any search."""

import numpy as np
import pytest

from nnklearn import KNeighborsClassifier, NNKClassifier, NNKLabelSpreading

pytestmark = pytest.mark.filterwarnings("ignore:The number of unique classes")


@pytest.mark.parametrize("kind", [NNKClassifier, KNeighborsClassifier])
def test_probabilities(kind):
    model = kind().fit(np.arange(20_000.0)[:, None], np.arange(20_000))
    with pytest.raises(MemoryError, match="GB"):
        model.predict_proba(np.broadcast_to(0.0, (10**9, 1)))


def test_label_spreading():
    with pytest.raises(MemoryError, match="GB"):
        NNKLabelSpreading().fit(np.arange(500_000.0)[:, None], np.arange(500_000))
