"""The user's own images, arrays, tables and text."""
