# @package _global_
defaults:
  - override /model: blackbox
  - _self_

model:
  name: focus-alone
  maps: input
  focus: 1.0
