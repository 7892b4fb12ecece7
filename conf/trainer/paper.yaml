# The published network and schedule. ../recipe/<model>_paper.yaml sets the model's values.
defaults:
  - tuned
  - _self_

name: paper
warmup: 0.0
weight_decay: 0.0
augmentation:
  flip: false
  jitter: 0
