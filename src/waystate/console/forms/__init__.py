"""HTML forms that are generated from a JSON Schema, and parsed back into a value."""
