# @package _global_
defaults:
  - override /model: jal

model:
  name: jal-early-affine-penalised
  fusion: early
preprocess:
  warped: false
