"""Detect subjects that are in the training run, and exclude them from an external validation."""

from dataclasses import dataclass

import pandas as pd

from adx.cohort.schema import exclude_scans, select_included_scans
from adx.cohort.subject_ids import find_known_subjects
from adx.console import console
from adx.errors import InputError
from adx.preprocess.duplicates import Twins, are_twins
from adx.preprocess.results import MAX_LISTED_PAIR_COUNT, PreprocessedCohort
from adx.preprocess.training_scans import find_training_subjects, match_stored_fingerprints
from adx.runs import results
from adx.runs.assets import ASSETS_DIRECTORY
from adx.runs.reader import RunReader


@dataclass(frozen=True)
class OverlapPolicy:
    """How to treat labeled subjects that are in both the run and the new cohort.

    Attributes:
        exclude_seen: Exclude them instead of raising InputError.
        ignore_ids: Match subjects only by image and anatomy, not by ID.
    """

    exclude_seen: bool = False
    ignore_ids: bool = False

    def exclude_known_subjects(self, run: RunReader, table: pd.DataFrame) -> pd.DataFrame:
        """Return `table` with the labeled scans excluded whose subject ID is in the run.

        Args:
            run: The trained run.
            table: The new cohort table.
        """
        if self.ignore_ids or (table.label == "").all():
            return table
        is_known = find_known_subjects(table.subject, _read_run_subjects(run))
        hint = "--other-people if the ids are the same only by chance"
        return self._exclude_overlap(table, is_known, "id", hint)

    def exclude_known_images(self, table: pd.DataFrame, is_known: pd.Series) -> pd.DataFrame:
        """Return `table` with the labeled scans excluded whose subject has a known image.

        Args:
            table: The new cohort table.
            is_known: The result of `flag_known_images`.
        """
        is_known = table.subject.isin(table.subject[is_known])
        hint = "list identical twins as 'data.twins=[[ID,ID]]'"
        return self._exclude_overlap(table, is_known, "image or anatomy", hint)

    def _exclude_overlap(
        self, table: pd.DataFrame, is_known: pd.Series, criterion: str, hint: str
    ) -> pd.DataFrame:
        is_overlap = is_known & (table.label != "") & (table.excluded == "")
        if is_overlap.any() and not self.exclude_seen:
            subjects = table.subject[is_overlap].unique()
            raise InputError(
                f"The training run has {len(subjects)} of these subjects, matched by their "
                f"{criterion}, such as {subjects[0]}. A score on them would not be an external "
                f"validation. Add --leave-out-seen to score the others, or {hint}."
            )
        return exclude_scans(table, is_overlap, "the run has seen this subject")


def flag_known_images(
    run: RunReader, preprocessed: PreprocessedCohort, twins: Twins = ()
) -> pd.Series:
    """Return for each row whether it matches an image, or a subject's anatomy, in the run.

    Args:
        run: The trained run.
        preprocessed: The new scans.
        twins: The value of `data.twins` for the new scans.
    """
    table, directory = select_included_scans(preprocessed.table), run.directory / ASSETS_DIRECTORY
    fingerprints = [preprocessed.qc_results[row].fingerprint for row in table.index]
    is_known, messages = match_stored_fingerprints(directory, fingerprints), []
    for index, training_id in find_training_subjects(directory, preprocessed.load_descriptors()):
        subject = table.subject.iloc[index]
        if not (is_known[index] or are_twins(subject, training_id, twins)):
            is_known[index] = True
            messages.append(f"{subject} has the anatomy of the run's subject {training_id}.")
    for message in [*dict.fromkeys(messages)][:MAX_LISTED_PAIR_COUNT]:
        console.print(message)
    flags = pd.Series(is_known, table.index, bool)
    return flags.reindex(preprocessed.table.index, fill_value=False)


def _read_run_subjects(run: RunReader) -> pd.Series:
    """Return the run's subject IDs, including any that a user deleted from its tables."""
    try:
        tables = [select_included_scans(run.read_table(results.COHORT_FILE))]
    except InputError:
        tables = [run.read_table(results.SPLITS_FILE)]
    # A format 1 run has checksums only for its folds.
    for name in (results.PREDICTIONS_FILE, results.VALIDATION_PREDICTIONS_FILE):
        tables.append(run.read_fold_tables(name))
    return pd.concat([table.subject for table in tables], ignore_index=True).drop_duplicates()
