"""The back ends, each of which searches and weighs one batch of queries.

`cpu` and `cuda` search segments, and `matrices` reads distances or kernel values that someone else
computes. The others build on another back end: `mapped` applies a linear map to the rows,
`sparse_queries` serves sparse queries against a few dense rows, and `proposed` ranks the candidates
of someone else's search, such as those from `faiss_index`.
"""
