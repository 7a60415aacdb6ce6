"""Workflow definitions: the builder, checks, prover, tool rules and codecs. Nothing here knows about runs."""
