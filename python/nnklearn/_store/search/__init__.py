"""From a snapshot and some queries to the best rows.

`nearest` ranks by distance, through the index's own back end, and `words` by the BM25 that SQLite's
FTS5 computes. `ranking` chooses between them or fuses the two. `groups` and `diverse` then thin a
ranking out: to the best row for each value of a key, or to the rows that NNK gives a weight.
"""
