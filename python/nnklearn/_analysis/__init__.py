"""Leave-one-out estimates, distances between data sets, tests and graphs."""
