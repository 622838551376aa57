"""The audit of a data set's targets.

Each target is compared with what the other rows say of it. `label_noise` turns that into the chance
that a label is wrong, once `floor` has told flips from chance. `value_noise` does the same for a
number. `auditing` chooses the metric and applies them to each output, and `suspects` gives the
verdict and the ranking. `influence` adds up the weight that each row lends to the others, and
`shapley` gives each row's exact value to a kNN classifier.
"""
