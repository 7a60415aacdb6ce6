"""The transparent proxy of `serve --workflow`: a client sees the upstream tools, under one workflow's rules."""
