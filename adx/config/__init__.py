"""Compose, validate and instantiate the configuration."""
