"""The column model of a table.

`curves` defines functions of one column each, `additive` fits their sum to the targets, and `trees`
adds the thresholds and interactions that such a sum cannot hold. `descent` learns the curves of the
metric. `column_model` joins them into the learner and the model that a fit sees.
"""
