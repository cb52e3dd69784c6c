"""Closed-form results for a steady load: fit, estimate and sweep."""
