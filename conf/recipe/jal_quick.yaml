# @package _global_
defaults:
  - jal_tuned
  - _self_

trainer:
  epochs: 2
