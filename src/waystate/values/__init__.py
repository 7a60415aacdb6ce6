"""Strict JSON, patches and merging. Standard library only."""
