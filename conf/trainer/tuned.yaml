# The tuned default recipe. ../recipe/<model>_tuned.yaml overrides it for a model.
_target_: adx.components.Trainer
name: tuned
epochs: 20
batch_size: 8
learning_rate: 0.005
warmup: 0.2
weight_decay: 0.05
device: auto
precision: auto
augmentation:
  _target_: adx.components.Augmentation
  flip: true
  shift: 0
  rotation: 0.0
  zoom: 0.0
  jitter: 1
  gamma: 1.0
  noise: 0.0
