# @package _global_
defaults:
  - override /model: jal

model:
  name: jal-late-affine-plain
  fusion: late
  penalty: 0.0
preprocess:
  warped: false
