# @package _global_
# Wang and Lim 2022: each layer is fitted on the previous layer's in-sample outputs.
model:
  stacking: in_sample
