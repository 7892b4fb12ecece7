"""Tests of the study scripts that produce the manual's figures."""

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from adx import api
from adx.experiment.fold import fit_fold
from scripts.permutation_study import compute_permuted_auc
from scripts.search_study import NoiseCohort, simulate_cohort
from scripts.study_helpers import load_experiment, predict_table

SMALL_COHORT = ["data.size=40", "cv.folds=2"]


def test_study_predictions_match_train_command(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "1")  # Disables MLflow.
    overrides = ["model=connectivity", *SMALL_COHORT]
    config, dataset = load_experiment(overrides)
    bundles = [fit_fold(config, dataset, index)[0] for index in range(2)]
    tables = [
        predict_table(bundle, dataset, dataset.get_partition(index, "test"), index)
        for index, bundle in enumerate(bundles)
    ]

    assert not np.array_equal(*(bundle.method.state_.weights for bundle in bundles))
    assert min(roc_auc_score(table.label == "AD", table.p_AD) for table in tables) > 0.85
    actual = pd.concat(tables).sort_values("subject")
    assert actual.subject.nunique() == 40
    expected = pd.read_csv(api.train(*overrides, f"outputs={tmp_path}") / "predictions.csv")
    np.testing.assert_allclose(actual.p_AD, expected.sort_values("subject").p_AD, atol=1e-5)


def test_simulated_search_has_an_optimistic_validation_score():
    cohort = NoiseCohort.from_seed(0)
    train, test = cohort.folds[0]["train"], cohort.folds[0]["test"]
    means = [cohort.features[train][cohort.labels[train] == label, 0].sum() for label in (0, 1)]
    expected = roc_auc_score(cohort.labels[test], (means[1] - means[0]) * cohort.features[test, 0])
    sample = {str(index): str(int(index == 0)) for index in range(6)}
    np.testing.assert_allclose(cohort.compute_auc(sample, 0, "test"), expected)
    scores = simulate_cohort(1, trial_count=8)
    assert scores["study per fold, validation score"] > scores["study per fold, reported score"]


def test_permuted_labels_remove_signal():
    assert compute_permuted_auc("connectivity", 0, SMALL_COHORT) < 0.75
