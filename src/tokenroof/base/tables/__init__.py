"""Reads and writes table files: CSV, JSON Lines and Parquet."""
