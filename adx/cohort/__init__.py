"""Cohort tables: reading downloads, assigning labels and splitting subjects into folds."""
