"""Aggregation rules and distances, as pure functions. `fltom.defenses.functional` exports the public ones."""
