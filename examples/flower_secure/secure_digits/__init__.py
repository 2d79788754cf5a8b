"""Digits under Flower, with FLToM behind SecAgg+."""
