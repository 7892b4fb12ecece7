_target_: adx.components.Jal
name: jal
fusion: mri # Or with the CT: `early` or `late`.
preset: intent # Or `paper` or `poster`.
penalty: 0.01 # Weight of the gradient penalty; with 0 the loss is the cross-entropy.
threshold: 0.1 # A voxel counts as changed if |ln J| exceeds this.
mri: both # The T1 `image`, its gray matter map (`grey`), or both.
deviation: true
z_score: true # The deviation is a z-score against the training controls.
tail_threshold: 2.0 # Further channels hold its part beyond this; null for none.
focus: 0.0 # Exponent of the class-contrast weighting; above 0 it is a variant.
smoothing: 3.0 # Standard deviation of the input blur, in mm.
dropout: 0.0
balance: weights # Or `adasyn`.
neighbours: 5
selection: last # Or the best validation `balanced_accuracy` or `loss`.
constant_rate: false
start: plain # Or `random`.
maps: contributions # Or `gradient`.
