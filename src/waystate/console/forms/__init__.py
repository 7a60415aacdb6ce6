"""A JSON Schema as the fields of a form, and what was typed in them as a value."""
