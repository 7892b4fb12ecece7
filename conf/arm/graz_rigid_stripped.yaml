# @package _global_
defaults:
  - graz
  - override /model: cnn
  - override /preprocess: rigid
  - _self_

model:
  name: graz-rigid-stripped
preprocess:
  keep: brain
