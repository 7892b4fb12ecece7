# @package _global_
defaults:
  - override /model: jal

model:
  name: jal-early-warped-paper
  fusion: early
  preset: paper
preprocess:
  warped: true
