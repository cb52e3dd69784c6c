"""The event loop of the simulator. It uses no Scenario, numpy or pydantic, so that it can be compiled."""
