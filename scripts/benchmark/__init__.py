"""Benchmark adx against baselines. `python -m scripts.benchmark --help` lists the jobs."""
