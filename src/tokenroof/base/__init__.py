"""Code that every package shares: errors, units, files, arrays, tables and workers."""
