"""Prints the format's JSON Schema, for editors."""

import json

from waystate.config.schema import SCHEMA

print(json.dumps(SCHEMA, indent=1))
