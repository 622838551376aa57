"""From candidates to polytopes: the kernel table, bandwidths, the pipeline and its graph."""
