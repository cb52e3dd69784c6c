"""Table files in and out: CSV as people save it, JSON Lines and Parquet."""
