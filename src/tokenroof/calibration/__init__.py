"""Reads measurements from real machines, scores the cost model against them, and fits its constants."""
