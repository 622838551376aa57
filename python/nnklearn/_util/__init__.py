"""Small tools that every layer uses.

They check options, define records, cut work into pieces, run threads, give saved state its version
and its schema, and replace a file in one step. Nothing here knows of rows.
"""
