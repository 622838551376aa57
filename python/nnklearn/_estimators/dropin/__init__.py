"""Replacements for the classes and functions of `sklearn.neighbors`.

They take scikit-learn's parameters and give its answers, from our search. `named_metrics` chooses
the search for each of scikit-learn's metrics, and `neighborhood` holds the fit and the two kinds of
query that all the classes share. Each other module mirrors one family of scikit-learn's.
"""
