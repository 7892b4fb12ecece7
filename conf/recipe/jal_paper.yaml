# @package _global_
# Mustafa and Luo 2024, as reconstructed in docs/jal.md.
model:
  mri: image
  deviation: false
  smoothing: 0.0
  dropout: 0.2
  balance: adasyn
  selection: balanced_accuracy
  constant_rate: true
  start: random
  maps: gradient

trainer:
  epochs: 20
  batch_size: 10
  learning_rate: 0.0001
