"""The prior: what a federation of the corpus may be. `settings.py` reads as a list of its distributions."""
