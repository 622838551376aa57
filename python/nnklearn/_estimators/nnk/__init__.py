"""The estimators that predict targets from NNK weights.

`supervised` holds the classifier and the regressor, and `tuned` their variants that choose their
own settings by leave-one-out. `spreading` passes a few labels along the NNK graph to the unlabelled
rows.
"""
