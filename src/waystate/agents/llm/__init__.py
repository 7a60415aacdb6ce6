"""Calls to models, through pydantic-ai."""
