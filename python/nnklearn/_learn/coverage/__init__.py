"""Conformal sets, intervals and quantiles, from the errors on rows that a model has not seen.

`held` keeps those rows' scores, and takes limits from them. For a value, the score is the error
over the size that `spread` expects of it, and `bounds` are the values that it never passes. `later`
has the scores for queries from after the training dates. `limits` gives each query its own limits.
"""
