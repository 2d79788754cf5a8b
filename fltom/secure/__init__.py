"""Groups for secure aggregation: dealing them, checking their means, and finding who lied."""
