# @package _global_
defaults:
  - graz_tuned
  - _self_

trainer:
  epochs: 2
