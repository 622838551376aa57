"""Few-shot classification: a few labelled rows, and a batch of queries that help label each other.

`classify` labels one episode or a batch of them. `sample_episodes` and `evaluate` measure methods
on any labelled features.
"""

from nnklearn.fewshot._classify import Prediction, classify
from nnklearn.fewshot._episodes import Episodes, Evaluation, evaluate, sample_episodes

__all__ = ["Episodes", "Evaluation", "Prediction", "classify", "evaluate", "sample_episodes"]
