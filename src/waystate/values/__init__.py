"""Strict JSON, patches, merging, errors, files and addresses. Standard library only."""
