# The T1w scans, or the BOLD runs, of a BIDS dataset. See docs/data.md.
_target_: adx.components.BidsReader
name: bids
root: null  # $ADX_DATA/bids
min_age: null
match_age: false
visits: all
subject_ids: auto  # merge or exact, for ids such as sub-01a and sub-01b.
labels: null  # A table whose diagnoses replace those of the dataset.
modality: auto  # t1 or bold; auto is inferred from the model.
bold_task: rest  # Only runs whose task name contains this text are read.
derivatives: null  # An fMRIPrep output directory, to read instead of the raw runs.
axes: null  # Such as RAS, for OASIS NIfTI files whose header has no orientation.
columns:  # The header of each role, if it is not recognized automatically.
  subject: null
  session: null
  diagnosis: null
  cdr: null
  age: null
  sex: null
  site: null
  scanner: null
  field_strength: null
