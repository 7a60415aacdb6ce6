"""Recorded conversations: reading them, and holding their calls against a workflow's tool rules."""
