"""scikit-learn estimators.

There is one `Predictor`: a searcher, a weigher and targets. The NNK, kNN and CV classes say only
how rows are stored, how neighbours are weighted, and whether the targets are labels or values.
"""
