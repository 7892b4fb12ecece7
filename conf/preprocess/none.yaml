# For scans that are already aligned, including slabs: intensity normalization and resampling only.
_target_: adx.components.Preprocessing
name: none
version: 2
require_t1: true
brain:
  _target_: adx.components.ForegroundExtraction
  threshold: 0.08
bias:
  _target_: adx.components.SliceGainCorrection
  max_slab_thickness_mm: 50
  min_gain_step: 0.025
tissue:
  _target_: adx.components.FuzzySegmentation
  shading_degree: 2
  pure_tissue_margin: 0.3
registration: null
aligned:  # Runs only for a Jacobian, or when `warped`.
  _target_: adx.components.PrealignedWarp
  template:
    _target_: adx.components.Template
    image: null
    mask: null
  warp:
    _target_: adx.components.SynRegistration
    spacing: 4
    iterations: [15, 5]
    step: 0.5
    smoothing: 1.0
  min_correlation: 0.2
warped: false
ct:
  _target_: adx.components.CtPreprocessing
  window: [0, 80]  # Hounsfield units
  tissues: [6, 38, 28]  # Hounsfield units of CSF, gray matter and white matter.
  rigid: null  # The CT's header must align it with the T1 scan.
  least_dice: 0.8
  own_warp: true
spacing: 2
keep: head
filters: {}
intensity:
  _target_: adx.components.PercentileScaling
  percentile: 99
  clip: true
most_failed: 0.2
