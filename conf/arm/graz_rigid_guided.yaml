# @package _global_
defaults:
  - graz
  - override /model: graz
  - override /preprocess: rigid
  - _self_

model:
  name: graz-rigid-guided
preprocess:
  keep: head
