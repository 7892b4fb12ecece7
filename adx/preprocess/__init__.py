"""Preprocessing of scans to cached arrays on a common grid, with quality control."""
