# @package _global_
defaults:
  - graz
  - override /model: graz
  - override /preprocess: native
  - _self_

model:
  name: graz-native-guided
preprocess:
  keep: head
