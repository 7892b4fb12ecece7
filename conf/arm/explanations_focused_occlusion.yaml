# @package _global_
defaults:
  - override /model: blackbox
  - _self_

model:
  name: blackbox-focused-occlusion
  maps: occlusion
  focus: 1.0
