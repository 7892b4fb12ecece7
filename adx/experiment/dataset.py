"""Build the dataset of an experiment: read the cohort, split it, and preprocess its scans."""

from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from adx.cohort.assemble import Cohort, assemble_cohort
from adx.cohort.schema import exclude_scans, select_included_scans
from adx.cohort.splits import check_class_coverage
from adx.controls.application import apply_label_control, apply_volume_control, is_volume_control
from adx.errors import InputError
from adx.experiment import modalities
from adx.experiment.prepare import check_cohort_quality
from adx.experiment.stage_configs import DatasetConfig, ScanConfig
from adx.imaging.atlas import Atlas
from adx.imaging.image import Image
from adx.methods.protocol import Method
from adx.preprocess.results import PreprocessedCohort, PreprocessedT1Cohort
from adx.preprocess.transforms import SpatialTransforms
from adx.runs.digests import compute_data_digest
from adx.scans import UNKNOWN_LABEL, Regions, Scans

if TYPE_CHECKING:
    from adx.preprocess.fmri.runner import PreprocessedFmriCohort

_UNREGISTERED_HINT = (
    "With preprocess=none, the scans' template coordinates are unknown. Use preprocess=affine, "
    "or add atlas.trust_headers=true if their headers give MNI coordinates."
)


@dataclass(frozen=True)
class Dataset:
    """A preprocessed cohort with its cross-validation splits.

    Attributes:
        cohort: All scans, with the final exclusions.
        preprocessed: The cached volumes, transforms and QC results.
        included_scans: The table of the included scans. `Scans.rows` holds indices into it.
        splits: The role of each labeled scan in each fold, assigned before quality control.
        scans: The included scans, as the model reads them.
        atlas: None if the scans' template coordinates are unknown.
        digest: Identifies the scans' content, labels and splits.
    """

    cohort: Cohort
    preprocessed: PreprocessedCohort
    included_scans: pd.DataFrame
    splits: pd.DataFrame
    scans: Scans
    atlas: Atlas | None
    digest: str

    def get_partition(self, fold_index: int, role: str) -> Scans:
        """Return the scans of one fold that have one role.

        Args:
            fold_index: A value of `splits.fold`.
            role: `train`, `validation` or `test`.
        """
        splits = self.splits
        subjects = splits.subject[(splits.fold == fold_index) & (splits.role == role)]
        return self.scans[self.included_scans.subject.isin(subjects).to_numpy()]

    def get_fit_partitions(self, fold_index: int) -> tuple[Scans, Scans]:
        """Return the training and the validation scans of the fold `fold_index`."""
        return self.get_partition(fold_index, "train"), self.get_partition(fold_index, "validation")

    def resample_to_template(self, row: int, volume: NDArray[np.floating]) -> NDArray[np.floating]:
        """Return a volume of one scan in template space, on the same grid.

        Args:
            row: The scan's index in `included_scans`.
            volume: Values on the scans' grid, shape (X, Y, Z).
        """
        assert isinstance(self.preprocessed, PreprocessedT1Cohort)
        transforms = self.preprocessed.load_transforms(self.included_scans.index[row])
        if _is_template_space(transforms):
            return volume
        return transforms.map_to_template(volume, transforms.output_grid).data


def load_dataset(config: DatasetConfig, original_cohort: pd.DataFrame | None = None) -> Dataset:
    """Read, split and preprocess the cohort, and apply `config.control`.

    Args:
        config: The groups that define the dataset.
        original_cohort: The cohort table of a finished run. Scans that it excludes are excluded
            here too, although this release's quality control may accept them.

    Raises:
        InputError: If the cohort cannot be cross-validated with `config.model`.
    """
    control, model = config.control, config.model
    if is_volume_control(control) and "series" in model.needs:
        raise InputError(f"control={control.name} changes images, and {model.name} reads fMRI.")
    atlas = _load_atlas(config)
    _build_guide(config, atlas)  # Report atlas and guide errors before preprocessing.
    reader = modalities.configure_reader(config)
    cohort = assemble_cohort(reader, apply_label_control(control, config.task))
    _check_modalities(config, cohort)
    # Split before excluding scans that fail or lack an input, so all models get the same folds.
    splits, table = config.cv.make_splits(cohort), cohort.table
    config.cv.select_folds(splits)  # Validates cv.only.
    if original_cohort is not None:
        keys = ["subject", "session"]
        original_keys = select_included_scans(original_cohort).set_index(keys).index
        is_new = pd.Series(~table.set_index(keys).index.isin(original_keys), table.index)
        table = exclude_scans(table, is_new, "not in the original run")
    check_class_coverage(_exclude_missing_ages(table, model), cohort.classes, splits)

    def validate_cohort(preprocessed: PreprocessedCohort) -> None:
        check_cohort_quality(preprocessed, cohort.classes, config.data, config.outputs)
        check_class_coverage(preprocessed.table, cohort.classes, splits)

    preprocessed, scans = load_scans(config, table, cohort.classes, validate_cohort)
    return Dataset(
        cohort=replace(cohort, table=preprocessed.table),
        preprocessed=preprocessed,
        included_scans=select_included_scans(preprocessed.table),
        splits=splits,
        scans=apply_volume_control(control, scans, preprocessed),
        atlas=config.atlas if scans.series else atlas,
        digest=compute_data_digest(preprocessed.digest, preprocessed.table, splits),
    )


def load_scans(
    config: ScanConfig,
    table: pd.DataFrame,
    classes: tuple[str, ...],
    validate_cohort: modalities.CohortValidator | None = None,
) -> tuple[PreprocessedCohort, Scans]:
    """Preprocess the included rows of a cohort table into the inputs of `config.model`.

    Args:
        config: The model and the preprocessing groups.
        table: The cohort table. An empty label becomes `UNKNOWN_LABEL`.
        classes: The class names, in label order.
        validate_cohort: As for `preprocess_scans`.

    Returns:
        The preprocessed cohort, whose table excludes the scans that failed, and the remaining
        scans in table order, which may be none.
    """
    needs, names = config.model.needs, modalities.get_required_volumes(config)
    table = _exclude_missing_ages(table, config.model)
    is_fmri = "series" in needs or (not names and modalities.is_fmri_cohort(config.data, table))
    if names and config.checks.scans:
        names |= {"mask"}  # The sanity checks are restricted to the brain.
    if names and (select_included_scans(table).lesion != "").any():
        names |= {"lesion", "mask"}  # Ground truth for the attribution maps.
    # A baseline that reads no image is preprocessed too, so that it excludes the same scans.
    preprocessed = modalities.preprocess_scans(config, table, names, is_fmri, validate_cohort)
    rows = select_included_scans(preprocessed.table)
    labels = [classes.index(label) if label else UNKNOWN_LABEL for label in rows.label]
    scans = Scans(
        volumes={},
        rows=np.arange(len(rows)),
        subjects=rows.subject.to_numpy(str),
        labels=np.array(labels, int),
        ages=rows.age.to_numpy(np.float64),
        classes=classes,
        affine=np.eye(4),
        series=cast("PreprocessedFmriCohort", preprocessed).series if is_fmri else None,
    )
    if not isinstance(preprocessed, PreprocessedT1Cohort) or rows.empty:
        return preprocessed, scans

    atlas = _load_atlas(config)
    volumes = {name: preprocessed.stack_volumes(name) for name in sorted(names)}
    if "guide" in needs:
        guide = _build_guide(config, atlas)
        volumes["guide"] = (
            preprocessed.stack_template_map(guide) if guide else preprocessed.stack_volumes("mask")
        )
        if not volumes["guide"][0].any():
            raise InputError("The guide lies outside these scans. Choose other guide.regions.")
    regions = _build_regions(atlas, preprocessed) if atlas else None
    scans = replace(scans, volumes=volumes, affine=preprocessed.affine, regions=regions)
    return preprocessed, scans


def _check_modalities(config: ScanConfig, cohort: Cohort) -> None:
    needs_volumes = bool(modalities.get_required_volumes(config))
    if needs_volumes and modalities.is_fmri_cohort(config.data, cohort.table):
        raise InputError(
            f"data={config.data.name} gives fMRI, and model={config.model.name} reads T1 "
            "scans. Choose model=znn, newfm or connectivity."
        )
    if "ct" in config.model.needs and (select_included_scans(cohort.table).ct == "").all():
        raise InputError(
            f"{cohort.location} has no CT, which model={config.model.name} needs with these "
            "settings. Fill in the table's ct column, raise data.ct_window for OASIS-3, use "
            "data=phantom_ct, or choose settings without CT, such as model.fusion=mri."
        )


def _exclude_missing_ages(table: pd.DataFrame, model: Method) -> pd.DataFrame:
    is_missing = table.age.isna() & ("age" in model.needs)
    return exclude_scans(table, is_missing, f"no age, which model={model.name} needs")


def _load_atlas(config: ScanConfig) -> Atlas | None:
    """Read and validate the atlas. Return None if the scans' template coordinates are unknown."""
    atlas = config.atlas
    if config.preprocess.registration or atlas.trust_headers:
        return atlas if atlas.region_names else None
    if atlas.image and modalities.get_required_volumes(config):
        raise InputError(f"atlas.image cannot be used. {_UNREGISTERED_HINT}")
    return None


def _build_guide(config: ScanConfig, atlas: Atlas | None) -> Image | None:
    """Return the guide mask in template space, if the model needs one and one is configured."""
    if "guide" not in config.model.needs:
        return None
    if (guide := config.guide.build_template_mask(config.atlas)) and not atlas:
        raise InputError(f"The guide cannot be used. {_UNREGISTERED_HINT}")
    return guide


def _is_template_space(transforms: SpatialTransforms) -> bool:
    """Return whether the output space is the template space, as after affine registration."""
    return np.allclose(transforms.template_to_scan, transforms.output_to_scan)


def _build_regions(atlas: Atlas, preprocessed: PreprocessedT1Cohort) -> Regions:
    rows = select_included_scans(preprocessed.table).index

    @cache
    def get_template_labels() -> NDArray[np.integer]:
        labels = atlas.sample_labels(preprocessed.grid.compute_coordinates())
        labels.flags.writeable = False  # All scans in template space get this same array.
        return labels

    def get_scan_labels(row: int) -> NDArray[np.integer]:
        if _is_template_space(transforms := preprocessed.load_transforms(rows[row])):
            return get_template_labels()
        return atlas.sample_labels(transforms.compute_template_coordinates())

    return Regions(atlas.title, atlas.region_names, get_scan_labels)
