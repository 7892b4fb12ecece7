# @package _global_
# One configuration with no control, permuted labels, and only the brain outline. Run it with -m.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      control: none,permuted,outline
