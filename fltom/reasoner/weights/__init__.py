"""The shipped reasoner weights."""
