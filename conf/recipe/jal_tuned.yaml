# @package _global_
preprocess:
  spacing: ${oc.select:data.spacing,6} # In mm; the phantom uses its native spacing.

trainer:
  epochs: 10
  learning_rate: 0.015
  augmentation:
    jitter: 0
