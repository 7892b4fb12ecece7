# Graz+'s input: the whole head, rigidly registered to the template.
defaults:
  - affine
  - _self_

name: rigid
registration:
  space: rigid
  margin: [16, 16, 16]
keep: head
