"""`where`: from the user's dict to a mask of the rows that pass.

`parsing` turns the dict into a tree of comparisons, and `meaning` says what that tree means for one
record. `lookup` answers a comparison for all the rows at once from SQLite's index of fields, helped
by a `sketch` of each key that many rows pass. `masks` remembers the answers, and keeps them current
by looking only at the rows that have changed. `strictness` holds the checks that `remove` adds.
"""
