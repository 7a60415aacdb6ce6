"""Paths, guards, branches and mappings, parsed when a file loads."""
