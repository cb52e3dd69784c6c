"""What every layer shares: errors, units, files, arrays, tables and workers."""
