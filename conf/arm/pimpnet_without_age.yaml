# @package _global_
defaults:
  - override /model: pipnet

model:
  name: pipnet-${model.backbone}
