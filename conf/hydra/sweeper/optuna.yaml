# Hyperparameter search with one Optuna study per fold. See docs/search.md.
_target_: hydra_plugins.adx.OptunaSweeper
n_trials: 20 # Per fold.
n_jobs: 1 # Trials per fold that are sampled and launched together.
objective: validation/auc
params: null # Overrides by key, as on the command line, for use in a configuration file.
sampler: # Optuna's TPE.
  seed: 0
  n_startup_trials: 8 # The first trials are sampled at random.
pruner: # On the validation loss after each epoch; null disables it.
  percentile: 50.0 # The percentage of the completed trials that a trial must rank within.
  n_startup_trials: 4 # Completed trials before any is pruned.
  n_warmup_steps: 2 # Validated epochs that never prune a trial.
