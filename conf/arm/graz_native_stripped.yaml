# @package _global_
defaults:
  - graz
  - override /model: cnn
  - override /preprocess: native
  - _self_

model:
  name: graz-native-stripped
preprocess:
  keep: brain
