# User-provided scans, listed in a CSV, TSV or xlsx file. See docs/tables.md.
_target_: adx.components.TableReader
name: table
path: null
min_age: null
match_age: false
visits: all
modality: auto  # t1 or bold; auto is inferred from the model and the files.
subject_ids: auto  # merge or exact, for ids such as P01_1 and P01_2.
columns:  # The header of each role; null recognizes common headers, and none uses no column.
  subject: null
  session: null
  path: null
  diagnosis: null
  cdr: null
  age: null
  sex: null
  site: null
  scanner: null
  field_strength: null
  date: null
  day: null
  mask: null
  axes: null
  ct: null
  lesion: null
  tr: null
  confounds: null
  t1: null
