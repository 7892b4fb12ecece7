# OASIS-1, cross-sectional. See docs/data.md.
_target_: adx.components.Oasis1Reader
name: oasis1
root: null  # $ADX_DATA/oasis1
min_age: 60  # Young controls would confound age with diagnosis.
match_age: false
visits: all
image: native  # native, atlas or atlas_masked
axes: null  # Such as RAS, for OASIS NIfTI files whose header has no orientation.
