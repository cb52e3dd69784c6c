"""The Scenario, which holds all the options of a command, and the parsers that validate them."""
