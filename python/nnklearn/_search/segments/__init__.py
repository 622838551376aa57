"""The rows of an index or a store, as a list of segments.

A segment never changes once it is built: new rows make a new segment, and a removed row gets a
tombstone. `storage` chooses the type and the memory of the rows, `segment` defines a segment and
the layout of several, `merging` joins segments and drops their removed rows, and `building` sees to
what `recall=` needs. Nothing here answers a query.
"""
