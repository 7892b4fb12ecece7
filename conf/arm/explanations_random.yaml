# @package _global_
defaults:
  - override /model: blackbox
  - _self_

model:
  name: blackbox-random
  maps: random
