"""Finding each query's nearest rows.

A `Backend` holds rows and searches one batch of queries: on the CPU, on a GPU, in a matrix of
values or among proposed candidates. A `Searcher` is the one loop that feeds it the batches, and
`Index` is the public handle. Code in other folders sees searchers only.
"""
