# Conversion of a BOLD image or a table to standardized region series. See docs/fmri.md.
_target_: adx.components.FmriPreprocessing
samples: 128 # Number of time points that a model reads; a shorter run is excluded.
drop: null # Leading volumes to discard; null is 10 for an image and 0 for a table.
repetition_time: null # In seconds. Every run is resampled to it; null selects the most common one.
aligned: null # Whether images are realigned and in MNI space; null follows preprocess=none.
rows: auto # A table's row axis: time or regions. auto infers it from labels and atlas size.
cerebellum: false # Include AAL's regions 91 to 116.
confounds: [trans_x, trans_y, trans_z, rot_x, rot_y, rot_z, white_matter, csf]
most_motion: 1.0 # Maximum mean framewise displacement in mm.
most_dead: 0.2 # Maximum fraction of regions without signal.
