"""Correlate each scan's ventricle volume with its mean Jacobian in the template's ventricles.

Arguments are overrides for `model=jal`, such as `data=table data.path=heads.csv`.
"""

import argparse

import pandas as pd

from adx.cohort.assemble import assemble_cohort
from adx.cohort.schema import select_included_scans
from adx.config.overrides import compose_config
from adx.config.schema import ExperimentConfig
from adx.imaging.image import Image
from adx.phantom.anatomy import load_anatomy
from adx.preprocess.runner import preprocess_cohort

VOLUME_COLUMN, JACOBIAN_COLUMN = "ventricles in ml", "mean Jacobian"


def measure_ventricles(overrides: list[str]) -> pd.DataFrame:
    """Return a row for each scan that can be preprocessed, with or without a label."""
    config = ExperimentConfig.from_config(compose_config(["model=jal", *overrides]))
    table = assemble_cohort(config.data, config.task).table.assign(excluded="")
    cohort = preprocess_cohort(table, config.preprocess, frozenset({"jacobian"}))
    template = load_anatomy(2, whole_head=False)
    proximity_maps = cohort.stack_template_map(Image(template.near_ventricle, template.affine))
    voxel_ml = cohort.grid.spacing.prod() / 1000
    volumes = zip(
        proximity_maps, cohort.stack_volumes("csf"), cohort.stack_volumes("jacobian"), strict=True
    )
    rows = [
        {
            VOLUME_COLUMN: csf[proximity > 0.02].sum(dtype=float) * voxel_ml,
            JACOBIAN_COLUMN: jacobian[proximity > 0.5].mean(dtype=float),
        }
        for proximity, csf, jacobian in volumes
    ]
    included_scans = select_included_scans(cohort.table)[["subject", "age", "cdr"]]
    return included_scans.join(pd.DataFrame(rows, included_scans.index))


def main() -> None:
    """Print the measurements of each scan, and their rank correlation."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*")
    results = measure_ventricles(parser.parse_args().overrides).sort_values(VOLUME_COLUMN)
    print(results.round(2).to_string(index=False))
    print(
        f"Rank correlation: {results[VOLUME_COLUMN].corr(results[JACOBIAN_COLUMN], 'spearman'):.2f}"
    )


if __name__ == "__main__":
    main()
