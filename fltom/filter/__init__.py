"""`FLToMFilter`: intake, features, scoring, policy and aggregation."""
