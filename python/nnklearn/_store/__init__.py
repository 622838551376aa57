"""A durable store: SQLite over the index's segments. docs/store-format.md defines its folder.

SQLite is the truth. It holds ids, metadata, tombstones, the newest rows and the list of segments,
and it does all the locking. A segment's file is whole on the disk before a transaction names it,
and never changes. A search runs inside a read transaction, on the `Snapshot` of that moment.
"""
