# @package _global_
trainer:
  epochs: 12
