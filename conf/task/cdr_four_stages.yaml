# JAL's published classes: CDR 0, 0.5, 1, and 2 or 3.
defaults:
  - cdr_stages
  - _self_

name: cdr_four_stages
highest: 2
