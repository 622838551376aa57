"""The NNK estimators that need no targets.

`transformer` gives the weights as features, and `means` learns a small dictionary of atoms.
`outliers` scores a query by what the fitted rows cannot explain. That score is defined in
`strangeness`, with the help of `rarity`, `distinct_rows` and `embeddings`, and split by column in
`outlier_explanation`. `imputer` fills missing values from a row's neighbours, with the help of
`gaussian_model` and `imputed_frames`.
"""
