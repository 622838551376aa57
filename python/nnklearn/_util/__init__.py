"""Option checks, records, pieces of work and saved state. Nothing here knows of rows."""
