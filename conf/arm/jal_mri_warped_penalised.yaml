# @package _global_
defaults:
  - override /model: jal

model:
  name: jal-mri-warped-penalised
  fusion: mri
preprocess:
  warped: true
