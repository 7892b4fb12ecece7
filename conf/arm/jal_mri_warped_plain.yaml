# @package _global_
defaults:
  - override /model: jal

model:
  name: jal-mri-warped-plain
  fusion: mri
  penalty: 0.0
preprocess:
  warped: true
