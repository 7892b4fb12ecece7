# A smoke test of the pipeline. Its scores are not meaningful.
defaults:
  - tuned
  - _self_

name: quick
epochs: 2
