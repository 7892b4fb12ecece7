# @package _global_
# De Santi et al. 2024, with the departures listed in docs/pimpnet.md.
defaults:
  - optional /recipe/pimpnet_input: ${preprocess}
  - _self_

model:
  backbone: resnet18
  channels: [image]
  z_score: false
  initial_ages: uniform
  balanced: false
  box: 64.0
  weak_scores: percentile
  schedule:
    pretraining_epochs: 10
    frozen_epochs: 3
    alignment_loss_weight: 5.0
    tanh_loss_weight: 2.0
    pretrained_lr_factor: 1.0
    head_learning_rate: 0.05
    age_learning_rate: 0.1
    pretrain_ages: false
    shrinkage: 0.001

trainer:
  epochs: 60
  batch_size: 12
  learning_rate: 0.0005
  augmentation:
    shift: 5
    rotation: 10.0
    zoom: 0.1
    jitter: 1
    gamma: 1.25
    noise: 0.01
