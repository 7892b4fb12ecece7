"""Hyperparameter search, nested within the folds of a cross-validation."""
