# @package _global_
# Common settings of the paper's networks: 1 mm voxels, and a margin for the whole head.
preprocess:
  spacing: 1
  registration:
    margin: [16, 16, 16]
