"""The leaderboard: its cases, their data, each defense's losses in them, and the rule that ranks those."""
