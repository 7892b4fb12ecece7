defaults:
  - none
  - _self_

name: outline
