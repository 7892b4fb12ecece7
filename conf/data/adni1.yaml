# ADNI1, such as the collection "ADNI1:Screening 1.5T". See docs/data.md.
_target_: adx.components.AdniReader
name: adni1
root: null  # $ADX_DATA/adni1
min_age: null
match_age: false
visits: all
window: 180  # Maximum days between a scan and the clinical visit that labels it.
phases: [ADNI1]
field_strength: null  # 1.5 or 3
keep_unknown: true  # Whether a scan passes these filters if its phase or strength is unknown.
