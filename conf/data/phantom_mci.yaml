# @package _global_
# The phantom, with the milder half of its patients labeled as MCI.
defaults:
  - phantom
  - _self_

data:
  mci: true
