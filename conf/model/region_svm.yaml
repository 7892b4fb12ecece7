# An SVM on the features that ZNN selects.
_target_: adx.components.RegionSvm
name: region_svm
features:
  _target_: adx.components.ZnnFeatures
  haar: signed
  density: 0.2
regions: 16
per_region: 20
cost: 1.0
