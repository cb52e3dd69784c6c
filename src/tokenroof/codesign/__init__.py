"""`whatif`: what other hardware would gain, as comparisons, sensitivities and design spaces."""
