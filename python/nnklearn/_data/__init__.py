"""The boundary: users' rows, targets, groups and column names become checked values."""
