"""One module for each kind of learning problem, and the built-in models."""
