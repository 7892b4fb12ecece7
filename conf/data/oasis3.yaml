# OASIS-3. See docs/data.md.
_target_: adx.components.Oasis3Reader
name: oasis3
root: null  # $ADX_DATA/oasis3
min_age: 60  # Young controls would confound age with diagnosis.
match_age: false
visits: all
window: 365  # Maximum days between a scan and the clinical visit that labels it.
ct_window: 365  # Maximum days between a scan and its paired CT.
axes: null  # Such as RAS, for OASIS NIfTI files whose header has no orientation.
