# The whole head in scanner orientation, translated to center the brain.
defaults:
  - rigid
  - _self_

name: native
registration:
  space: native
