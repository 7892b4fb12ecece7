# JAL's published input: the skull-stripped brain, warped to the template.
defaults:
  - affine
  - _self_

name: syn
warped: true
