"""Small tools that every layer uses.

They check options, define records, cut work into pieces, run threads, stamp saved state and replace
a file in one step. Nothing here knows of rows.
"""
