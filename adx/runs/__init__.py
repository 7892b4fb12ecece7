"""The run directory: its files, their integrity, and upgrades of older formats."""
