"""The search for a fleet that meets an SLO."""
