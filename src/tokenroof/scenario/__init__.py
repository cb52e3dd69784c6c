"""The one validated description of what a user asks, with its options and their parsers."""
