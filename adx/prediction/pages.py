"""Write the HTML pages and attribution maps of `adx predict`."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from markupsafe import Markup

from adx.cohort.naming import get_cohort_name
from adx.cohort.tasks import LabelsTask
from adx.console import show_progress
from adx.errors import InputError
from adx.experiment.trained_run import TrainedRun
from adx.imaging.io import read_scan
from adx.prediction.ensemble import Ensemble
from adx.preprocess.results import PreprocessedCohort, PreprocessedT1Cohort
from adx.report.demographics import build_exclusions_table
from adx.report.descriptions import load_descriptions
from adx.report.html import render_template, write_page
from adx.report.metric_tables import CALIBRATION_METRICS, METRIC_COLUMNS, build_described_rows
from adx.report.sections.examples import render_case
from adx.report.slice_viewer import render_slice_viewer
from adx.runs.directory import make_scan_file_names
from adx.runs.results import COHORT_FILE, PREDICTIONS_FILE, REPORT_FILE
from adx.runs.variants import ModelLabel


def build_scan_paths(scans: pd.DataFrame, suffix: str) -> pd.Series:
    """Return the path of each scan's page or map, relative to the output directory.

    Args:
        scans: A table with `subject` and `session` columns.
        suffix: `.html` or `.nii.gz`.
    """
    return "scans/" + make_scan_file_names(scans) + suffix


@dataclass(frozen=True)
class PageWriter:
    """Writes the pages of one prediction command.

    Attributes:
        directory: The output directory.
        run: The trained run.
        ensemble: Its models, applied to the new scans.
        rule: The description of the decision rule.
        synthetic: Whether the new scans are synthetic.
    """

    directory: Path
    run: TrainedRun
    ensemble: Ensemble
    rule: str
    synthetic: bool

    def write_scan_pages(self, predictions: pd.DataFrame, preprocessed: PreprocessedCohort) -> None:
        """Write each scan's page, and its map on the grid of the input file.

        Args:
            predictions: One row for each of `ensemble.scans`, with its relative path in `page`.
            preprocessed: The cohort whose table has the index of `predictions`.
        """
        ensemble = self.ensemble
        (self.directory / "scans").mkdir()
        with show_progress("Explaining") as set_progress:
            for index, (row, prediction) in enumerate(predictions.iterrows()):
                path, scan = self.directory / prediction.page, preprocessed.table.loc[row]
                viewer = None
                if (evidence := ensemble.compute_evidence(index)) is not None:
                    image = read_scan(Path(scan.path), scan["axes"])[0]
                    assert isinstance(preprocessed, PreprocessedT1Cohort)
                    transforms = preprocessed.load_transforms(row)
                    values = transforms.map_to_scan(evidence).data.astype(np.float32)
                    image.like(values).save(path.with_suffix(".nii.gz"))
                    viewer = render_slice_viewer(
                        image.data, values, image.affine, title="Input scan"
                    )
                fold, case, is_same_class = ensemble.select_case(index)
                self._write_page(
                    path,
                    "prediction.html",
                    scan=scan,
                    age=None if np.isnan(scan.age) else f"{scan.age:g}",
                    prediction=prediction,
                    by_fold={k: v.probabilities[index] for k, v in ensemble.predictions.items()},
                    viewer=viewer,
                    is_relevance=ensemble.explanations[fold].is_relevance,
                    fold=fold,
                    is_same_class=is_same_class,
                    case=case and render_case(case, ensemble.scans.affine, self.synthetic),
                )
                set_progress((index + 1) / len(predictions))

    def write_index(
        self, predictions: pd.DataFrame, cohort: pd.DataFrame, metrics: Mapping[str, float]
    ) -> None:
        """Write `report.html`, which lists all scans and the external validation metrics.

        Args:
            predictions: The content of `predictions.csv`.
            cohort: The cohort table, for its exclusions.
            metrics: The `external/*` metrics; empty if no scan has a label.
        """
        titles = METRIC_COLUMNS | {name: title for name, title, _ in CALIBRATION_METRICS}
        scores = [
            (title, metrics[f"external/{name}"], self.ensemble.metrics.get(f"test/{name}"))
            for name, title in titles.items()
            if f"external/{name}" in metrics
        ]
        self._write_page(
            self.directory / REPORT_FILE,
            "predictions.html",
            rows=predictions.to_dict("records"),
            metrics=metrics,
            scores=scores,
            exclusions=build_exclusions_table(cohort),
        )

    @cached_property
    def _model_summary(self) -> Markup:
        """The model's cross-validated scores, and the meaning of its labels."""
        run, metrics, labeling_rule = self.run, self.ensemble.metrics, ""
        with suppress(InputError):  # A run predicts even if its cohort.csv has been modified.
            cohort = run.read_table(COHORT_FILE).astype({"diagnosis": str})
            labeling_rule = run.config.task.describe_rule(cohort)
        glossary = {} if isinstance(run.config.task, LabelsTask) else load_descriptions()["labels"]
        return render_template(
            "model_summary.html",
            classes=run.classes,
            scores=build_described_rows(metrics, "cross_validation"),
            subject_count=run.read_fold_tables(PREDICTIONS_FILE).subject.nunique(),
            labeling_rule=labeling_rule,
            meanings={name: glossary[name] for name in run.classes if name in glossary},
        )

    def _write_page(self, path: Path, template: str, **values: object) -> None:
        write_page(
            path,
            template,
            synthetic=self.synthetic,
            run=self.run,
            model=ModelLabel.from_config(self.run.metadata),
            cohort_name=get_cohort_name(self.run.metadata["data"]),
            rule=self.rule,
            model_summary=self._model_summary,
            **values,
        )
