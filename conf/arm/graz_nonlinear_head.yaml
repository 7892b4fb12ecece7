# @package _global_
defaults:
  - graz
  - override /model: cnn
  - override /preprocess: syn
  - _self_

model:
  name: graz-nonlinear-head
preprocess:
  keep: head
