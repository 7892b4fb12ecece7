# @package _global_
defaults:
  - override /model: log_jacobian
