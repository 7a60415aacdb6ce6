"""The one engine: it loads runs, asks `decide`, commits, and runs the work."""
