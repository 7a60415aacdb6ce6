"""One call of a user's function: what it is given, and what it gives back."""
