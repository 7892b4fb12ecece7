"""Stable names of the configurable classes.

Configurations and stored runs refer to a class as `adx.components.<Name>`, so moving or renaming it
changes one line here and no stored run. A name is part of the run format: never remove one without
a migration. These are also the only classes that a run may name without `--trust`.
"""

from pkgutil import resolve_name

IMPORT_PATHS = {
    "PhantomReader": "adx.cohort.readers.phantom.PhantomReader",
    "AdniReader": "adx.cohort.readers.adni.AdniReader",
    "BidsReader": "adx.cohort.readers.bids.BidsReader",
    "CapsReader": "adx.cohort.readers.bids.CapsReader",
    "Oasis1Reader": "adx.cohort.readers.oasis.Oasis1Reader",
    "Oasis2Reader": "adx.cohort.readers.oasis.Oasis2Reader",
    "Oasis3Reader": "adx.cohort.readers.oasis3.Oasis3Reader",
    "TableReader": "adx.cohort.readers.table.TableReader",
    "CrossValidation": "adx.cohort.splits.CrossValidation",
    "CdrStagesTask": "adx.cohort.tasks.CdrStagesTask",
    "DiagnosisTask": "adx.cohort.tasks.DiagnosisTask",
    "LabelsTask": "adx.cohort.tasks.LabelsTask",
    "MciConversionTask": "adx.cohort.tasks.MciConversionTask",
    "Tracking": "adx.tracking.config.TrackingConfig",
    "Control": "adx.controls.config.ControlConfig",
    "SanityChecks": "adx.evaluation.sanity_checks.SanityCheckConfig",
    "AgeBaseline": "adx.methods.baselines.logistic.AgeBaseline",
    "BlackBox": "adx.methods.blackbox.method.BlackBox",
    "ClassContrast": "adx.methods.baselines.class_contrast.ClassContrast",
    "Connectivity": "adx.methods.baselines.connectivity.Connectivity",
    "Graz": "adx.methods.graz.method.Graz",
    "LogJacobianSvm": "adx.methods.baselines.svm.LogJacobianSvm",
    "Jal": "adx.methods.jal.method.Jal",
    "PimpNet": "adx.methods.pimpnet.method.PimpNet",
    "PimpNetSchedule": "adx.methods.pimpnet.training.PimpNetSchedule",
    "LinearSvm": "adx.methods.baselines.svm.LinearSvm",
    "Volumetry": "adx.methods.baselines.logistic.Volumetry",
    "ZnnFeatures": "adx.methods.znn.features.ZnnFeatures",
    "Znn": "adx.methods.znn.method.Znn",
    "RegionSvm": "adx.methods.znn.svm.RegionSvm",
    "PrealignedWarp": "adx.preprocess.prealigned.PrealignedWarp",
    "Atlas": "adx.imaging.atlas.Atlas",
    "N4BiasCorrection": "adx.preprocess.bias.N4BiasCorrection",
    "SliceGainCorrection": "adx.preprocess.bias.SliceGainCorrection",
    "CtPreprocessing": "adx.preprocess.ct.CtPreprocessing",
    "FmriPreprocessing": "adx.preprocess.fmri.config.FmriConfig",
    "Guide": "adx.preprocess.guide.Guide",
    "PercentileScaling": "adx.preprocess.intensity.PercentileScaling",
    "DeepbetExtraction": "adx.preprocess.brain_extraction.DeepbetExtraction",
    "ForegroundExtraction": "adx.preprocess.brain_extraction.ForegroundExtraction",
    "Preprocessing": "adx.preprocess.pipeline.PreprocessingPipeline",
    "Registration": "adx.preprocess.pipeline.RegistrationConfig",
    "QualityThresholds": "adx.preprocess.quality.QualityThresholds",
    "AffineRegistration": "adx.preprocess.registration.AffineRegistration",
    "SynRegistration": "adx.preprocess.registration.SynRegistration",
    "Template": "adx.imaging.template.Template",
    "FuzzySegmentation": "adx.preprocess.segmentation.FuzzySegmentation",
    "Augmentation": "adx.training.config.AugmentationConfig",
    "Trainer": "adx.training.config.TrainerConfig",
}
TARGETS = frozenset(f"{__name__}.{name}" for name in IMPORT_PATHS)
"""The `_target_` value of each component."""


def __getattr__(name: str) -> type:
    """Import a component on first access, so that a command loads only the libraries it uses."""
    if name not in IMPORT_PATHS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(IMPORT_PATHS[name])
