"""Read-only views of a run, shared by the command line, the console, the gateway and models."""
