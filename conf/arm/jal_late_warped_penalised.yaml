# @package _global_
defaults:
  - override /model: jal

model:
  name: jal-late-warped-penalised
  fusion: late
preprocess:
  warped: true
