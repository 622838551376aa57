"""A learned metric, and the estimators that need no options.

A user's table becomes *codes* (`columns`), and the codes become the features of a *space*: ramps
and indicators for a table (`ramps`), scaled rows for an embedding (`plain`). A *map* takes a space
to the rows that are searched, and carries a linear *trend* (`table_maps`, `linear_maps`). A *view*
is a map with its index over the distinct rows (`pool`), and gives the *evidence* for a query
(`views`). `fitting` gathers evidence on held-out rows, from which `classes` and `values` learn to
make predictions, sets and intervals. `model` holds the result, and `metric` and `auto` are public.
"""
