# Later entries take precedence: the model may override the preprocessing, and the data both.
defaults:
  - _self_
  - preprocess: affine
  - fmri: default
  - task: ad_vs_cn
  - trainer: tuned
  - model: pimpnet
  - data: phantom
  - control: none
  - experiment: null
  - arm: null # One configuration of an experiment.
  # The model's settings under the chosen trainer.
  - optional recipe: ${model}_${trainer}
  - override hydra/hydra_logging: disabled
  - override hydra/job_logging: none

seed: 0

data:
  twins: [] # Different subjects with the same anatomy, such as [[sub-01,sub-02]].

cv:
  _target_: adx.components.CrossValidation
  folds: 5
  only: null # Such as [0], to run some of the folds.
  seed: 0
  group: null # `site` holds out whole sites.
  file: null # The path of a splits.csv.
  columns: {subject: null, fold: null, role: null} # Its headers, if adx does not recognize them.

atlas:
  _target_: adx.components.Atlas
  image: null # AAL, unless you name a label image in MNI space.
  names: null # Its table, with the columns label and name.
  trust_headers: false # With preprocess=none: the headers give MNI coordinates.

guide: # The guidance mask of model=graz; each scan's brain mask by default.
  _target_: adx.components.Guide
  regions: [] # Such as [Hippocampus, Amygdala].
  file: null # A mask in MNI space.

checks: # Sanity checks of the explanation maps.
  _target_: adx.components.SanityChecks
  scans: 4 # Patients per fold; 0 disables the checks.
  labels: false # Label randomization test: retrains each fold on permuted labels.

outputs: outputs # Holds the run directories and the tracking store.
fresh: false # Starts another run beside one with the same configuration.
figures: ${oc.decode:${oc.env:ADX_FIGURES,true}} # Writes figures/, as SVG, PDF and CSV.

tracking:
  _target_: adx.components.Tracking
  experiment: adx
  name: null # The run's name in MLflow; by default the model and the cohort. Swept values follow it.
  tags: {} # Add one with +tracking.tags.KEY=VALUE.
  share_people: false # Sends subject-level tables and images to a server too.

hydra:
  run:
    dir: ${outputs}/. # Placeholder for a directory named after the model, data and settings.
  sweep:
    dir: ${outputs}/sweeps/${now:%Y-%m-%d_%H-%M-%S_%f}
    subdir: .
  output_subdir: null
  callbacks:
    monitor:
      _target_: adx.launch.sweep_monitor.SweepMonitorCallback
    slurm: # Defaults of hydra/launcher=submitit_slurm, which also requests a GPU for a network.
      _target_: adx.launch.slurm_resources.SlurmDefaults
      cpus_per_task: 8
      mem_gb: 32
      timeout_min: 240
      max_num_timeout: 10
  job:
    name: adx
    chdir: false
