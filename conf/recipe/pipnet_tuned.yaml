# @package _global_
defaults:
  - pimpnet_tuned
