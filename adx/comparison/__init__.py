"""`adx compare`: builds the tables and figures of a paper from run directories."""

from adx.comparison.command import compare_runs

__all__ = ["compare_runs"]
