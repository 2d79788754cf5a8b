"""The built-in models, and the user's own."""
