# OASIS-2, longitudinal. See docs/data.md.
_target_: adx.components.Oasis2Reader
name: oasis2
root: null  # $ADX_DATA/oasis2
min_age: 60  # Young controls would confound age with diagnosis.
match_age: false
visits: all
axes: null  # Such as RAS, for OASIS NIfTI files whose header has no orientation.
