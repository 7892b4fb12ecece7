"""The baseline for explanations: a standard CNN with post-hoc attribution maps."""
