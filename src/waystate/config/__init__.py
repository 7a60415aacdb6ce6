"""Workflows written in YAML."""

from waystate.config.loader import Config, load, load_config

__all__ = ["Config", "load", "load_config"]
