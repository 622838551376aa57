"""Questions about whole data sets, which are answered from their rows' neighbours.

`distance` measures how well one set covers another, `drift` tests whether two sets come from one
distribution, and `labels` finds the targets that are probably wrong. The last two take each row's
weights over the other rows from `votes`, and `report` joins their findings. Beside them,
`leave_one_out` scores an estimator without fitting it again, `comparison` times and scores us
against scikit-learn, `graphs` builds the NNK graph, and `recall` measures what an approximate
search misses. `tables` and `intervals` hold the reading and the confidence intervals that several
share.
"""
