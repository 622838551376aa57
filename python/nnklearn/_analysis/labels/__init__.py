"""The audit of a data set's targets.

Each target is compared with what the other rows say of it. `label_noise` and `label_models` turn
that into the chance that a label is wrong, and `value_noise` does the same for a number. `auditing`
chooses the metric and applies them to each output, and `suspects` lists the rows that are probably
wrong. `influence` adds up the weight that each row lends to the others.
"""
