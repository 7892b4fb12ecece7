# @package _global_
# Resting-state fMRI of any ADNI phase. See docs/fmri.md.
data:
  _target_: adx.components.AdniReader
  name: adni_fmri
  root: null  # $ADX_DATA/adni_fmri
  min_age: null
  match_age: false
  visits: all
  modality: bold
  window: 180  # Maximum days between a run and the clinical visit that labels it.
  phases: null  # For example [ADNIGO, ADNI2].
  field_strength: null
  keep_unknown: false

fmri:
  repetition_time: 3.0  # Seconds, as in most runs; multiband runs are resampled to it.
