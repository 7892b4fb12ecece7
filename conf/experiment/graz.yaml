# @package _global_
# The table of Tinauer et al. 2022: three spaces by three variants, and volumetry. Run it with -m.
defaults:
  - override /trainer: paper

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      arm: glob(graz_*)
