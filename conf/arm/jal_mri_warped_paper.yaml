# @package _global_
defaults:
  - override /model: jal

model:
  name: jal-mri-warped-paper
  fusion: mri
  preset: paper
preprocess:
  warped: true
