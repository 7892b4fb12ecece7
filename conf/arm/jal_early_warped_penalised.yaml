# @package _global_
defaults:
  - override /model: jal

model:
  name: jal-early-warped-penalised
  fusion: early
preprocess:
  warped: true
