"""Teams: agents whose parameters name what they read."""
