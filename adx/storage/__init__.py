"""Atomic writes, digests, checksums and paths."""
