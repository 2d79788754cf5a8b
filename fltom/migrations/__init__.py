"""Every step from what an earlier release stored to today's form. No other module knows of the old forms."""
