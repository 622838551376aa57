"""The store's SQLite database: what its tables hold, and how a call gets a connection to it.

`schema` defines the tables, `metadata` the values that they hold, and `records` reads and writes
the lines of each row. `access.Database` lends a connection to one piece of work at a time, and sees
to it that no error, interrupt or fork leaves a lock behind. Its connections come from a source in
`sources`: the files as they are or, for a reader that may not write, a view of them.
"""
