"""The audit of a whole data set in one call.

`survey` searches the rows once, for copies and outliers. `giveaways` looks at single columns.
`building` gathers those, the label audit and the drift test into the records of `result`, which
`page` draws.
"""
