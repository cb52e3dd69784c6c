"""Workloads: requests from trace files or generators, their transforms, and the routers that spread them."""
