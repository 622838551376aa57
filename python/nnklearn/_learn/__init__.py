"""A learned metric, and the estimators that need no options.

A prediction is its rows, adjusted by its columns. With f a model of the columns alone, and w the
query's NNK weights under a learned metric, a value is predicted as

    f(query) + s · Σ wᵢ (yᵢ − f(xᵢ)),

which for s = 1 is the rows' mean target, each adjusted for how it differs from the query. A class's
logit is f(query), raised by how far the rows' votes for it exceed what f expects of those rows.

A *column model* gives f and the metric, and the folders `table` and `embedding` each hold one kind.
`neighbors` searches and weighs the stored `rows`. `fitting` learns a column model on each fold of
the `training` rows, and its held rows set the `blend` and the `coverage`. Where there are dates, it
also predicts later rows from earlier ones. `model` answers queries. `trained` is all that a fit
leaves, and `indexed` the part of it that is rebuilt on loading. The public classes are in `auto`
and `metric`. `out_of_fold` lends the column models to the label audit.
"""
