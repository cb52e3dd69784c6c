"""Turns a scenario's options into a Fleet, a Workload and an SLO."""
