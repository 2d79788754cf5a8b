"""A round's types, and how the clients train."""
