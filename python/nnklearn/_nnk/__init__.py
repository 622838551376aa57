"""From candidates to polytopes.

A `Setting` holds the kernel, the bandwidth and the ridge, and `Stored` holds the rows that are
searched. `pipeline` asks the search for each query's candidates and then for their weights, which
`polytopes` assembles into the public result. `copies` deals with equal rows, `graph` turns the
weights into a graph, and `solve` opens the solver to users' own Gram matrices.
"""
