"""Workflows, runs and entries, and the pure functions between them: `decide` and `apply`."""
