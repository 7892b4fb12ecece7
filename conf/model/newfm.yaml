# One NEWFM on the features that ZNN selects.
defaults:
  - znn
  - _self_

name: newfm
layers: []
