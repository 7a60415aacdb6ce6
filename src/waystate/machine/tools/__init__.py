"""The one decision about a call of a tool, and the two ways to it: from a step, and by a permit."""
