# T1 scans of any ADNI phase. See docs/data.md.
_target_: adx.components.AdniReader
name: adni
root: null  # $ADX_DATA/adni
min_age: null
match_age: false
visits: all
modality: auto  # t1 or bold; auto is inferred from the model.
window: 180  # Maximum days between a scan and the clinical visit that labels it.
phases: null  # For example [ADNIGO, ADNI2].
field_strength: null  # 1.5 or 3
keep_unknown: false  # Whether a scan passes these filters if its phase or strength is unknown.
