_target_: adx.components.Control
name: none
seed: 0
# The lesion of control=planted: by default a sphere in each hippocampus.
placement: fixed # At the centres, or random: one sphere per subject, anywhere in gray matter.
centres: [[-27, -23, -14], [27, -23, -14]]
radius: 10
max_radius: null # If set, each subject's radius lies between radius and this, in mm.
strength: 0.5
