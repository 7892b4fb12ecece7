"""The stages of a cross-validation, from the cohort to the stored folds."""
