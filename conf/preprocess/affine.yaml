# PIMPNet's input: the skull-stripped brain, registered to the template with 12 degrees of freedom.
_target_: adx.components.Preprocessing
name: affine
version: 2
require_t1: true
brain:
  _target_: adx.components.DeepbetExtraction
  threshold: 0.5
bias:
  _target_: adx.components.N4BiasCorrection
  spacing: 6
  iterations: [20, 20, 10]
tissue:
  _target_: adx.components.FuzzySegmentation
  shading_degree: 0  # N4 has removed the bias field.
  pure_tissue_margin: 0.3
registration:
  _target_: adx.components.Registration
  template:
    _target_: adx.components.Template
    image: null  # nilearn's ICBM152 2009a symmetric brain
    mask: null
  affine:
    _target_: adx.components.AffineRegistration
    spacing: 3
    iterations: [100, 30]
    sampling: 0.1
  warp:
    _target_: adx.components.SynRegistration
    spacing: 2.5
    iterations: [30, 15]
    step: 0.35
    # Variance of the update field's Gaussian, in voxels². At 2.5 mm it equals ANTs' 3 at 2 mm.
    smoothing: 1.9
  limits:
    _target_: adx.components.QualityThresholds
    least_dice: 0.9
    min_correlation: 0.3
    max_rotation_degrees: 60
    max_scale_ratio: 1.4
    max_truncated_area_cm2: 40
    min_contrast: 1.08  # Intensity ratio of white matter to cortex.
    max_slice_thickness_mm: 5
  space: affine
  margin: [8, 10, 7]  # In mm. A registered brain may be slightly larger than the template.
aligned: null
warped: false
ct:
  _target_: adx.components.CtPreprocessing
  window: [0, 80]  # Hounsfield units
  tissues: [6, 38, 28]  # Hounsfield units of CSF, gray matter and white matter.
  rigid:
    _target_: adx.components.AffineRegistration
    spacing: 3
    iterations: [100, 30]
    sampling: 0.2
  least_dice: 0.8
  own_warp: true
spacing: 2
keep: brain
filters: {}
intensity:
  _target_: adx.components.PercentileScaling
  percentile: 99
  clip: true
most_failed: 0.2
