_target_: adx.components.PimpNet
name: pimpnet
backbone: small # Or resnet18, convnext_tiny.
pretrained: auto # Or kinetics, imagenet, none or a file; not for `small`. auto: the first available.
channels: [grey, csf]
z_score: true # `small` also reads each channel's z-score against the training controls.
focus: 0.0 # Exponent of the class-contrast weighting; above 0 it is a variant.
prototypes: 64 # For `small`; resnet18 has 512 and convnext_tiny 768.
age_prototypes: 5
initial_ages: quantiles # Or uniform from 40 to 90, as published.
head: additive # As published: age adds points. Or the variant gated: age scales the image's points.
gate_width: 10.0 # Standard deviation in years of the gate's age bands.
balanced: true
box: null # Edge length in mm; by default 24 for `small`, and 64 for the others.
weak_scores: student # Or percentile, the published rule, which flags too many scans in a small cohort.
schedule:
  _target_: adx.components.PimpNetSchedule
  pretraining_epochs: 2
  frozen_epochs: 0
  alignment_loss_weight: 0.5
  tanh_loss_weight: 0.2
  pretrained_lr_factor: 0.1 # Multiplies trainer.learning_rate for a backbone with pretrained weights.
  head_learning_rate: 0.05
  age_learning_rate: 0.1
  pretrain_ages: false # First fit the age prototypes to the ages only.
  shrinkage: 0.01
  per_class: null # Maximum number of image prototypes per class; null for no limit.
