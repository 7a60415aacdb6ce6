"""The gateway in front of one workflow: a client sees its own tools, with the rules in between."""
