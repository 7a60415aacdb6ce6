"""What is the same SQL on every back end."""
