"""`benchmark`: scikit-learn's kNN beside our replacement for it and NNK, on the user's own data.

`sample` reads the data and holds rows out. `timing` times one estimator within a budget, and `peer`
finds scikit-learn's fastest setting and checks its neighbours against ours. `scores` gives the
held-out scores with their intervals, `result` prints the table, and `benchmark` joins the steps.

The promise of about a minute rests on two rules. The number of values that are fitted is capped by
the machine's measured speed, so that no fit is long. And every other long step starts with a few
rows, and takes only as many more as its time allows.
"""
