"""A small shop with bugs, for the debugging agent to find. Its tests fail on purpose."""
