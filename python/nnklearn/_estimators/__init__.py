"""The scikit-learn estimators, and the parts that they share.

`base` checks input, makes each change atomic, and saves an estimator by its schema, with the help
of `data_forms`. An estimator that stores rows has one `fitted` state: the rows, their `targets`,
and the `ledger` of their numbers and labels.

A prediction comes from the one `predictor`, which has a searcher, a weigher and targets. The
searcher comes from the estimator's family: `kernel_search` for NNK, or `dropin/neighborhood` for
scikit-learn's metrics. `votes` adds up what the weigher found, and `scoring` judges the result.

The classes in `nnk` and `dropin` only choose those parts, and those in `unsupervised` need no
targets. None of the three folders imports another.
"""
