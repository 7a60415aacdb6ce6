"""Workspaces: one long-lived owner for each file, ticket or asset."""
