"""Trying FLToM on a user's own federation, clean and under attack, before it is turned on."""
