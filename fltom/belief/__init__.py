"""The belief, and a probe for each kind of model output."""
