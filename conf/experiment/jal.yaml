# @package _global_
# The ablation of Mustafa and Luo 2024: each fusion with and without the penalty. The `paper` arms
# use the published penalty weights. It also compares affine with warped input, and adds a linear
# model on the log Jacobian. Run it with -m.
defaults:
  - override /task: cdr_four_stages
  - override /trainer: paper
  - override /data: phantom_ct

data:
  visits: first

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      arm: glob(jal_*)
