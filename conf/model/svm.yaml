_target_: adx.components.LinearSvm
name: svm
volume: grey
smoothing: 4.0 # Standard deviation in mm.
cost: 0.2
