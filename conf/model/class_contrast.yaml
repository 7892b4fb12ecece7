# @package _global_
# The weighting that model.focus applies to a network's input, summed with no network.
model:
  _target_: adx.components.ClassContrast
  name: class_contrast
  focus: 1.0 # Exponent of the between-class variance fraction that weights each voxel.
  mirrored: true # Averages the class statistics over left and right.

preprocess:
  spacing: ${oc.select:data.spacing,4} # In mm; the phantom uses its native spacing.
