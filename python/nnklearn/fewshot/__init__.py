"""Few-shot classification: labelling a batch of queries from only a few labelled rows.

The labelled rows are called the *support*, and a support with its queries is an *episode*. The
queries help to label each other. `classify` labels one episode or a batch of them.
`sample_episodes` and `evaluate` measure the methods on any labelled features.
"""

from nnklearn.fewshot._classify import Prediction, classify
from nnklearn.fewshot._episodes import Episodes, Evaluation, evaluate, sample_episodes

__all__ = ["Episodes", "Evaluation", "Prediction", "classify", "evaluate", "sample_episodes"]
