# @package _global_
defaults:
  - override /model: jal

model:
  name: jal-mri-affine-plain
  fusion: mri
  penalty: 0.0
preprocess:
  warped: false
