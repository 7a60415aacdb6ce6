"""Teams and workspaces of agents, and calls to models."""
