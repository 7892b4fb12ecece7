# @package _global_
defaults:
  - override /model: jal

model:
  name: jal-early-affine-plain
  fusion: early
  penalty: 0.0
preprocess:
  warped: false
