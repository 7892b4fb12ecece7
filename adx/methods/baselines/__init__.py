"""Reference classifiers without a neural network."""
