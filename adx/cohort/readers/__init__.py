"""Cohort readers: one for each supported dataset layout."""
