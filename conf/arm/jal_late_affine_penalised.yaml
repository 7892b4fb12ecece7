# @package _global_
defaults:
  - override /model: jal

model:
  name: jal-late-affine-penalised
  fusion: late
preprocess:
  warped: false
