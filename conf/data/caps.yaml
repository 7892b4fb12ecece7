# The output of Clinica's t1-linear pipeline. See docs/data.md.
_target_: adx.components.CapsReader
name: caps
root: null  # $ADX_DATA/caps
min_age: null
match_age: false
visits: all
subject_ids: auto  # merge or exact, for ids such as sub-01a and sub-01b.
labels: null  # Required: a table, or a ClinicaDL directory of tables.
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
