# @package _global_
defaults:
  - override /model: volumetry
  - override /preprocess: affine
