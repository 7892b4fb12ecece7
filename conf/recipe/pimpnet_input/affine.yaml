# @package _global_
# The published input: 96x114x80 voxels of 2 mm, under the template's brain mask.
preprocess:
  keep: template
  registration:
    margin: [24, 24, 3]
