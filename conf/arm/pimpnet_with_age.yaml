# @package _global_
defaults:
  - override /model: pimpnet

model:
  name: pimpnet-${model.backbone}
