"""Accelerators, described as data: the catalog, the reader of hardware files, and technologies."""
