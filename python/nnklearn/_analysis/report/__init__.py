"""The audit of a whole data set in one call.

`survey` searches the rows once, for near copies and outliers. `leakage` finds single columns that
predict the target too well. `building` runs those, the label audit and the drift test. `wording`
turns what they found into the records of `result`, which `showing` fills with the user's own values
and `page` draws.
"""
