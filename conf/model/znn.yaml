_target_: adx.components.Znn
name: znn
features:
  _target_: adx.components.ZnnFeatures
  haar: signed # Or abs.
  density: 0.2 # Fraction of the region pairs that are edges of the graph.
regions: 16
per_region: 20 # Features selected in each region.
layers: ["${model.regions}", 4] # Zoom-in units in each layer.
unit_features: null # Inputs that each NEWFM within a unit selects; all by default.
stacking: out_of_fold # Or in_sample, as in the paper.
calibrate: false
schedule: batch # Or online.
