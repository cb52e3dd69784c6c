"""Transforms of a model, which change its attention, derive a draft model, or add images to prompts."""
