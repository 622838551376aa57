"""The column model of an embedding, whose single columns mean nothing.

`plain` puts the rows in a space that needs no targets: as they are, at unit length or with
standardised columns. `column_model` fits discriminant analysis or ridge regression in that space,
and takes the metric from the fit.
"""
