"""From a scenario's names and defaults to the deployments that could answer it."""
