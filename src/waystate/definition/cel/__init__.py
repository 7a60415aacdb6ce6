"""Expressions in CEL, checked when they are declared and bounded when they run."""
