# @package _global_
# The table of Wang and Lim 2022: each class against the rest, with the baselines. Run it with -m.
defaults:
  - override /trainer: paper
  - override /data: phantom_mci

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      task: ad_vs_rest,cn_vs_rest,mci_vs_rest
      model: znn,newfm,region_svm,connectivity
