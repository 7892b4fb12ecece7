"""Upgrade a format 1 configuration to the current format, in memory.

The tables describe release 0.1.0, so their left-hand sides never change. A user's YAML file that
names a format 1 import path is upgraded in the same way as a stored run.
"""

import copy
from collections.abc import Mapping
from typing import Any

_COMPONENT_NAMES = {
    "adx.cohort.phantom.Phantom": "PhantomReader",
    "adx.cohort.readers.adni.Adni": "AdniReader",
    "adx.cohort.readers.bids.Bids": "BidsReader",
    "adx.cohort.readers.bids.Caps": "CapsReader",
    "adx.cohort.readers.oasis.Oasis1": "Oasis1Reader",
    "adx.cohort.readers.oasis.Oasis2": "Oasis2Reader",
    "adx.cohort.readers.oasis3.Oasis3": "Oasis3Reader",
    "adx.cohort.readers.table.Table": "TableReader",
    "adx.cohort.splits.CrossValidation": "CrossValidation",
    "adx.cohort.tasks.CdrStages": "CdrStagesTask",
    "adx.cohort.tasks.Diagnosis": "DiagnosisTask",
    "adx.cohort.tasks.Labels": "LabelsTask",
    "adx.cohort.tasks.MciConversion": "MciConversionTask",
    "adx.config.Tracking": "Tracking",
    "adx.controls.settings.Control": "Control",
    "adx.evaluation.checks.Checks": "SanityChecks",
    "adx.methods.age.AgeAlone": "AgeBaseline",
    "adx.methods.blackbox.method.BlackBox": "BlackBox",
    "adx.methods.connectivity.Connectivity": "Connectivity",
    "adx.methods.graz.method.Graz": "Graz",
    "adx.methods.jal.linear.LogJacobianSvm": "LogJacobianSvm",
    "adx.methods.jal.method.Jal": "Jal",
    "adx.methods.pimpnet.method.PimpNet": "PimpNet",
    "adx.methods.pimpnet.stages.Schedule": "PimpNetSchedule",
    "adx.methods.svm.LinearSvm": "LinearSvm",
    "adx.methods.volumetry.Volumetry": "Volumetry",
    "adx.methods.znn.features.Features": "ZnnFeatures",
    "adx.methods.znn.method.Znn": "Znn",
    "adx.methods.znn.svm.RegionSvm": "RegionSvm",
    "adx.preprocess.aligned.Aligned": "PrealignedWarp",
    "adx.preprocess.atlas.Atlas": "Atlas",
    "adx.preprocess.bias.N4": "N4BiasCorrection",
    "adx.preprocess.bias.SliceGains": "SliceGainCorrection",
    "adx.preprocess.ct.Ct": "CtPreprocessing",
    "adx.preprocess.fmri.settings.Fmri": "FmriPreprocessing",
    "adx.preprocess.guide.Guide": "Guide",
    "adx.preprocess.intensity.Percentile": "PercentileScaling",
    "adx.preprocess.masks.Deepbet": "DeepbetExtraction",
    "adx.preprocess.masks.Foreground": "ForegroundExtraction",
    "adx.preprocess.pipeline.Pipeline": "Preprocessing",
    "adx.preprocess.pipeline.Registration": "Registration",
    "adx.preprocess.quality.Limits": "QualityThresholds",
    "adx.preprocess.registration.Affine": "AffineRegistration",
    "adx.preprocess.registration.SyN": "SynRegistration",
    "adx.preprocess.template.Template": "Template",
    "adx.preprocess.tissue.FuzzyTissues": "FuzzySegmentation",
    "adx.training.settings.Augmentation": "Augmentation",
    "adx.training.settings.Trainer": "Trainer",
}
"""Format 1 import path to the key in `adx.components.IMPORT_PATHS`."""

_RENAMED_KEYS: dict[str, dict[str, str | None]] = {
    "FuzzySegmentation": {"pure": "pure_tissue_margin"},
    "PrealignedWarp": {"least_correlation": "min_correlation"},
    "QualityThresholds": {
        "least_correlation": "min_correlation",
        "most_turn": "max_rotation_degrees",
        "most_stretch": "max_scale_ratio",
        "most_cut": "max_truncated_area_cm2",
    },
    "SliceGainCorrection": {
        "thickest_slab": "max_slab_thickness_mm",
        "smallest_jump": "min_gain_step",
    },
    "PimpNetSchedule": {
        "age_rate": "age_learning_rate",
        "alignment": "alignment_loss_weight",
        "pretrained_share": "pretrained_lr_factor",
        "sheet_rate": "head_learning_rate",
        "tanh": "tanh_loss_weight",
    },
}
"""By component: format 1 key to current key, or to None for a removed key."""

_BIDS_ROLES = "subject session diagnosis cdr age sex site scanner field_strength"
_TABLE_ROLES = (
    "subject session path diagnosis cdr age sex site scanner field_strength date day mask axes ct "
    "tr confounds t1"
)
_BIDS_KEYS = {"subject_ids": "auto", "columns": dict.fromkeys(_BIDS_ROLES.split())}
_ADDED_KEYS: dict[str, dict[str, Any]] = {
    "BidsReader": {**_BIDS_KEYS, "axes": None},
    "CapsReader": _BIDS_KEYS,
    **{f"Oasis{study}Reader": {"axes": None} for study in (1, 2, 3)},
    "Control": {"placement": "fixed", "max_radius": None},
    "CrossValidation": {"columns": dict.fromkeys(["subject", "fold", "role"])},
    "PhantomReader": {"diffuse_atrophy": 0.0},
    "Graz": {"z_score": False, "gray_matter": True, "smoothing": 0.0, "tail_threshold": None},
    "Jal": {"z_score": False, "tail_threshold": None},
    "PercentileScaling": {"clip": True},
    "PimpNet": {"z_score": False, "focus": 0.0, "initial_ages": "quantiles", "gate_width": None},
    "Preprocessing": {"version": 1, "require_t1": False},
    "QualityThresholds": {"min_contrast": 1.08, "max_slice_thickness_mm": None},
    "TableReader": {
        "subject_ids": "auto",
        "columns": {**dict.fromkeys(_TABLE_ROLES.split()), "lesion": "none"},
    },
    "Tracking": {"name": None, "tags": {}},
}
"""By component: each key that format 1 lacks, with the value that reproduces its behavior."""


def upgrade_run_metadata(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Return the content of a run's `config.yaml` with current component names and keys.

    `format_version` and the digests keep their stored values: they describe the files on disk.
    """
    metadata = {**metadata, "figures": metadata.get("figures", False)}
    if metadata["format_version"] > 1:
        return dict(metadata)
    return upgrade_components(metadata)


def upgrade_components(node: Any) -> Any:
    """Return a copy of a configuration tree with each format 1 component upgraded."""
    if isinstance(node, list):
        return [upgrade_components(item) for item in node]
    if not isinstance(node, Mapping):
        return node
    children = {key: upgrade_components(value) for key, value in node.items()}
    if (name := _COMPONENT_NAMES.get(str(node.get("_target_")))) is None:
        return children
    renamed = _RENAMED_KEYS.get(name, {})
    upgraded = {new: value for key, value in children.items() if (new := renamed.get(key, key))}
    added = copy.deepcopy(_ADDED_KEYS.get(name, {}))
    if name.endswith("Reader"):
        added["twins"] = []
    if name == "PimpNet" and node.get("backbone") == "small":
        added["focus"] = 1.0
    return added | upgraded | {"_target_": f"adx.components.{name}"}
