"""Load a stored run with its configuration and models. The run directory is untrusted input."""

import copy
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError

from adx import components
from adx.config.schema import ExperimentConfig, build_config_field
from adx.errors import InputError
from adx.methods.bundle import BUNDLE_FILE, ModelBundle
from adx.methods.protocol import Method
from adx.preprocess.training_scans import FINGERPRINTS_FILE
from adx.runs.assets import ASSETS_DIRECTORY, iterate_targets, use_copied_assets
from adx.runs.manifest import require_unmodified_files
from adx.runs.metadata import CONFIG_FILE, SEARCH_KEY, extract_config
from adx.runs.migrations.bundles import upgrade_format1_folds
from adx.runs.reader import RunReader
from adx.runs.results import COHORT_FILE, SPLITS_FILE, FoldResults
from adx.runs.search_metadata import apply_fold_settings


@dataclass(frozen=True)
class TrainedRun(RunReader):
    """A run with verified folds and an instantiated `config`. See `load_trained_run`."""

    config: ExperimentConfig

    def load_method(self, fold: FoldResults) -> Method:
        """Return the trained method of `fold`."""
        if SEARCH_KEY in self.metadata:
            method = build_config_field(apply_fold_settings(self.metadata, fold.index), "model")
        else:
            method = copy.deepcopy(self.config.model)
        try:
            method.load(fold.directory)
        except (OSError, LookupError, ValueError, RuntimeError, SafetensorError) as error:
            raise InputError(
                f"The model in {fold.directory} cannot be read ({error}). Copy the run again."
            ) from None
        return method

    def load_bundles(self) -> dict[int, ModelBundle]:
        """Return the model bundle of each finished fold, by fold index."""
        methods = {fold: self.load_method(fold) for fold in self.folds}
        # The checksums are verified, so only a format 1 fold can lack the file.
        format1_folds = [fold for fold in methods if not (fold.directory / BUNDLE_FILE).exists()]
        upgraded = upgrade_format1_folds({fold: methods[fold] for fold in format1_folds})
        return {
            fold.index: upgraded.get(fold.index) or ModelBundle.load(method, fold.directory)
            for fold, method in methods.items()
        }


def load_trained_run(directory: Path, *, trust: bool = False, **overrides: object) -> TrainedRun:
    """Verify a run, and instantiate its configuration.

    Args:
        directory: The run directory.
        trust: Allow classes from outside adx. Importing them executes their code.
        **overrides: Top-level config values that replace the stored values.

    Raises:
        InputError: If the run has no finished fold, a missing or modified file, or an untrusted
            class.
    """
    reader = RunReader(directory)
    config = copy.deepcopy(extract_config(reader.metadata))
    configs = [config, *(apply_fold_settings(reader.metadata, fold.index) for fold in reader.folds)]
    if not trust and (untrusted := sorted(set(iterate_targets(configs)) - components.TARGETS)):
        raise InputError(
            f"{directory / CONFIG_FILE} names {', '.join(untrusted)}, which is not part of adx. "
            "Loading it runs its code. If you trust the author of this run, add --trust."
        )
    require_unmodified_files(directory, (directory / ASSETS_DIRECTORY).rglob("*"))
    use_copied_assets(directory, config)
    if isinstance(config.get("trainer"), dict):
        config["trainer"]["device"] = "auto"  # The training device may not exist on this machine.
    if isinstance(config.get("tracking"), dict):
        config["tracking"]["share_people"] = False  # Only the current user can opt in.
    if not reader.folds:
        raise InputError(f"{directory} has no finished fold. Run its adx train command again.")
    for fold in reader.folds:
        fold.verify_checksums()
    for name in (COHORT_FILE, SPLITS_FILE, f"{ASSETS_DIRECTORY}/{FINGERPRINTS_FILE}"):
        if not (directory / name).exists():
            raise InputError(f"{directory / name} is missing. Copy the whole run again.")
    run = TrainedRun(directory, ExperimentConfig.from_config(config | overrides))
    vars(run).update(vars(reader))  # Reuse the cached reads: a fold that ends later is unverified.
    return run
