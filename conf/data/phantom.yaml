# @package _global_
defaults:
  - override /preprocess: none

data:
  _target_: adx.components.PhantomReader
  name: phantom
  min_age: null
  match_age: false
  visits: all
  modality: auto # t1, or bold for region series; auto is inferred from the model.
  size: 120 # Number of subjects; half have AD.
  scans_per_person: 1
  spacing: 3.0 # Voxel size in mm.
  effect: 1.0 # Scales the atrophy; at 0 the classes are indistinguishable.
  diffuse_atrophy: 1.0 # Scales the ventricular and cortical part of it; 0 leaves the medial temporal loss.
  skull: false # Aligned whole heads.
  shortcut: none # A patch on the forehead, correlated with the diagnosis (label) or not (random).
  raw: false # Whole heads in random poses, for use with preprocess=affine.
  age_interaction: false # The same atrophy is disease at one age and normal at another.
  mci: false # Labels the milder half of the patients as MCI.
  ct: 0.0 # Fraction of the subjects that also have a CT.
  seed: 0

atlas:
  trust_headers: true

preprocess:
  spacing: ${data.spacing}

fmri:
  aligned: false # The phantom's runs are tables, so a BOLD image to predict is not yet aligned.
