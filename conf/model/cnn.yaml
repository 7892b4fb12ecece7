# @package _global_
# Graz+ without the relevance term in its loss.
defaults:
  - graz
  - _self_

model:
  name: cnn
  guidance: 0.0
