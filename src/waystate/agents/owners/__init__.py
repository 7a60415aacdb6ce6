"""What teams and workspaces share: a graph of owners, and how a change spreads through it."""
