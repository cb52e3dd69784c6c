"""The one cost model: which device holds which bytes, and what a step costs in time and energy."""
