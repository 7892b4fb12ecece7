# @package _global_
defaults:
  - override /model: jal

model:
  name: jal-mri-affine-penalised
  fusion: mri
preprocess:
  warped: false
