"""Metrics of predictions and explanations. Subjects have equal weight in all of them."""
