"""The test of whether two sets of rows come from one distribution.

`pooling` encodes both sets as one table, without regard to which set a row is from. `statistics`
and `rare_events` define what is measured, `permutations` shuffles the sets and combines the
p-values, and `pooled_test` runs every statistic under the same shuffles. `periods` is the other
test, which ranks X among the reference's own periods. `effects` says how far each column moved, and
`two_sample` is the public function.
"""
