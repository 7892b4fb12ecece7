# @package _global_
preprocess:
  spacing: ${oc.select:data.spacing,4} # The phantom keeps its own.

trainer:
  epochs: 10
  learning_rate: 0.003
  augmentation:
    jitter: 0
