defaults:
  - none
  - _self_

name: planted
