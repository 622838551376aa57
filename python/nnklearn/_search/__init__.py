"""Finding each query's nearest rows.

A `Backend` holds rows and searches one batch of queries. `protocols` has the one method that it
must provide and the capabilities that it may add, and `backends` holds the implementations. A
`Searcher` is the one loop that feeds a back end its batches. `segments` holds rows in pieces that
never change, and `index` builds the public `Index` on them. `metrics` and `selection` are the
vocabulary of all these, and `results`, `duplicates` and `config` face the user.
"""
