# @package _global_
model:
  schedule:
    pretraining_epochs: 1
