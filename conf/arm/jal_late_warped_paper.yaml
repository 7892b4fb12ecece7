# @package _global_
defaults:
  - override /model: jal

model:
  name: jal-late-warped-paper
  fusion: late
  preset: paper
preprocess:
  warped: true
