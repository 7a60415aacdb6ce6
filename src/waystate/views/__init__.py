"""One reading of a run, for the command line, the console, the gateway and models."""
