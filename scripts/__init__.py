"""Benchmarks and studies, run as `python -m scripts.<name>` from the root of a checkout."""
