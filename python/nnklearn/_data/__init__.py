"""The boundary, where users' input becomes checked values.

Rows, targets, ids, groups and column names are each checked once here, so the layers above can
trust their types and shapes. `frames` reads raw tables, `folds` splits rows for cross-validation,
and `remote` describes rows that lie in other processes.
"""
