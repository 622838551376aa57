"""The distance from one data set to another.

`datasets` measures how much of each row the reference rows leave unexplained. `power_law` fits a
model's accuracy to that distance, and so predicts the accuracy on data that has no labels.
"""
