"""All that is known about older saved formats. No other file knows that there were any.

A migration takes a state as an earlier release saved it, and returns what today's code would have
saved. It builds today's objects to do so, so it never needs to pass through the formats between.
`pickles` is the way in, and chooses among `estimators`, `learned`, `trees` and `frames`. `modules`
keeps the old paths by which pickles name classes and functions.

Some old models lack what today's would hold, and cannot be converted exactly. Each of those gets a
part defined here, which behaves as the old model did and has a saved form of its own. `recovered`
and `coordinates` do that for the Auto estimators of format 2, `frames` for the reading of columns,
and `imputer` for the writing of them.

This file imports nothing, so that a lower layer can import one module without the others.
"""
