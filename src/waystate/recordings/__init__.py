"""Reads recorded conversations, and checks their tool calls against a workflow's tool rules."""
