"""The public Auto estimators.

`estimator` fits, predicts, and adds and forgets rows, for both the `classifier` and the
`regressor`, which add only their own kinds of target and answer. `explain` lays out a prediction's
arithmetic by column and by training row.
"""
