"""From candidates to polytopes.

A `Setting` holds the kernel, the bandwidth and the ridge, and `Stored` holds the rows that are
searched. `pipeline` asks `ties` for each query's candidates and the back end for their weights,
which `polytopes` assembles into the public result. `ties` keeps the order of the rows out of that
choice, through `value_order` and, for wide ties, `identical`. On top of the pipeline, `copies` lets
all the copies of a candidate vote, and `graph` turns the weights into a graph. `solve` opens the
solver to users' own Gram matrices.
"""
