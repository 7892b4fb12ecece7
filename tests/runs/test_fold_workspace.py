"""Tests of the locks by which concurrent jobs divide a run's folds."""

import threading

from adx.runs.fold_workspace import acquire_pending_folds
from adx.runs.results import FoldResults


def test_locked_fold_is_not_trained_twice(tmp_path):
    folds = [FoldResults(tmp_path, index) for index in range(3)]
    lock_acquired, other_folds_done = threading.Event(), threading.Event()

    def hold_first_fold():
        for workspace in acquire_pending_folds(folds[:1]):
            lock_acquired.set()
            other_folds_done.wait()
            workspace.commit_results()

    threading.Thread(target=hold_first_fold, daemon=True).start()
    lock_acquired.wait()
    acquired_indices = []
    for workspace in acquire_pending_folds(folds):
        acquired_indices.append(workspace.fold.index)
        workspace.commit_results()
        if len(acquired_indices) == 2:
            other_folds_done.set()
    assert folds[0].directory.exists()
    assert acquired_indices == [1, 2]
