# @package _global_
# The phantom, with a CT for 90% of the subjects.
defaults:
  - phantom
  - _self_

data:
  ct: 0.9
