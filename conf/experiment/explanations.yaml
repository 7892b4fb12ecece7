# @package _global_
# Scores the maps of all image methods, a black box and the controls against a known lesion. Run it with -m.
checks:
  labels: true

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      arm: glob(explanations_*)
