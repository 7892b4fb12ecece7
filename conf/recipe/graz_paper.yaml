# @package _global_
# Tinauer et al. 2022, with the departures listed in docs/graz.md.
model:
  selection: accuracy
  constant_rate: true
  dense_rate: 1.0
  rescale: false
  start: he
  input: image

preprocess:
  intensity:
    clip: false

trainer:
  epochs: 60
  batch_size: 8
  learning_rate: 0.0001
