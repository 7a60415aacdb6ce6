"""Strict JSON, patches, merging, errors and text files. Standard library only."""
