# @package _global_
defaults:
  - graz
  - override /model: graz
  - override /preprocess: syn
  - _self_

model:
  name: graz-nonlinear-guided
preprocess:
  keep: head
