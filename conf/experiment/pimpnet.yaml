# @package _global_
# The table of De Santi et al. 2024: with and without age, on both backbones. Run it with -m.
defaults:
  - override /trainer: paper

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      arm: glob(pimpnet_*)
      model.backbone: resnet18,convnext_tiny
