"""The scikit-learn estimators, over the parts that they share.

`base` checks input, and holds and saves the fitted state. There is one `Predictor`: a searcher, a
weigher and `targets`, whose `votes` it adds up and `scoring` judges. The classes in `nnk` and
`dropin` say only how rows are stored, how neighbours are weighted, and whether the targets are
labels or values. Those in `unsupervised` need no targets. None of the three folders imports
another.
"""
