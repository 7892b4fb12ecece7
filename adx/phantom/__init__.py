"""Simulation of a synthetic cohort with ground-truth lesions."""
