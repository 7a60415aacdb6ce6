"""What a family of runs does. It has no store, no clock and no threads."""
