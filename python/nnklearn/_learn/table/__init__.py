"""The column model of a table.

`curves` defines functions of one column each, and `additive` fits their sum to the targets. `trees`
holds the thresholds and interactions that such a sum cannot, and `boosting` grows them. Both know a
column of many `categories` by their mean targets. `descent` learns the curves of the metric.
`column_model` joins them into the learner and the model that a fit sees.
"""
