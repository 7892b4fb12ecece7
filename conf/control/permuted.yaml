defaults:
  - none
  - _self_

name: permuted
