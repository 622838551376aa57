"""The boundary, where users' input becomes checked values.

Rows, targets, ids, groups and column names are each checked once here, so the layers above can
trust their types and shapes. `frames` reads raw tables, and `remote` describes rows that lie in
other processes. `equal_rows` says which rows are equal, `copies` says which of those chance does
not explain, and `folds` splits rows for cross-validation so that copies stay together.
"""
