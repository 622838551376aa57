"""A durable store: SQLite over the index's segments. docs/saved-formats.md defines its folder.

SQLite is the truth. It holds ids, metadata, texts and their index, tombstones, the newest rows and
the list of segments, and it does all the locking. A segment's file is whole on the disk before a
transaction names it, and never changes.

`database` lends connections. A read runs in a transaction of SQLite's, on the `Snapshot` of that
moment, where `filters` say which rows pass and `search` ranks them. What a process remembers
between reads is a `view.Memory`. A write is a function in `writing`, which `transactions` runs by
itself or as a step of the user's transaction, and after which `merging` joins segments.
"""
