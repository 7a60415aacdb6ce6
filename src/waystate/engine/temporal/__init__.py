"""Leaving the queueing to Temporal."""
