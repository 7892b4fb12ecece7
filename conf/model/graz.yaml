# @package _global_
defaults:
  - override /preprocess: rigid

model:
  _target_: adx.components.Graz
  name: graz
  guidance: 1.0
  least_in_mask: 0.9 # Minimum validation relevance in the guide for an epoch to be selected.
  selection: last # Or the best validation `accuracy` or `loss`.
  constant_rate: false
  dense_rate: 2.0
  swap_outside: false # True is a variant.
  rescale: true
  start: smooth
  input: deviation
  z_score: true # The deviation is a z-score against the training controls.
  smoothing: 3.0 # Standard deviation of its blur, in mm.
  tail_threshold: 1.5 # Further channels hold its part beyond this; null for none.
  gray_matter: false # True is a variant, which needs a brain mask to predict.
  focus: 0.0 # Exponent of the class-contrast weighting; above 0 it is a variant.
  binarise: null # An intensity threshold, such as 0.3, that binarizes the input as a control.
