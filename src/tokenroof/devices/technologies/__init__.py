"""Proposed hardware for `--with`. To add a technology, add it to one module's TECHNOLOGIES."""
