"""Translate a run's configuration into its tracking settings."""

from pathlib import Path

from adx.config.schema import ExperimentConfig
from adx.tracking.description import TrackedRun, format_tag_value
from adx.tracking.tracker import Tracker


def create_tracker(directory: Path, config: ExperimentConfig, **tags: str) -> Tracker:
    """Return the MLflow tracker of a run.

    Args:
        directory: The run directory.
        config: The run's configuration.
        **tags: MLflow tags in addition to `model`, `data`, `synthetic` and `tracking.tags`.
    """
    data, tracking = config.data, config.tracking
    values = {"model": config.model.name, "data": data.name, "synthetic": data.synthetic}
    tags |= {key: format_tag_value(value) for key, value in (tracking.tags | values).items()}
    name = "" if tracking.name is None else str(tracking.name)
    tracked_run = TrackedRun(
        directory, tracking.experiment, tracking.share_people, tags, name, list_unused_keys(config)
    )
    return Tracker(config.outputs, tracked_run)


def list_unused_keys(config: ExperimentConfig) -> list[str]:
    """Return the config groups that have no effect on `config.model`."""
    needs = config.model.needs
    modules = [cls.__module__ for cls in type(config.model).__mro__]
    # A class from outside adx may read the trainer. The module name spares an import of torch.
    is_trained = "adx.methods.torch_method" in modules or not modules[0].startswith("adx.")
    reads_deviation = getattr(config.model, "input", "") != "image" and getattr(
        config.model, "deviation", True
    )
    is_used_by_key = {
        "trainer": is_trained,
        "fmri": "series" in needs or config.data.modality == "bold",
        "guide": "guide" in needs,
        "preprocess.ct": "ct" in needs,
        **{
            f"model.{name}": reads_deviation
            for name in ("z_score", "tail_threshold", "gray_matter")
        },
    }
    return [key for key, is_used in is_used_by_key.items() if not is_used]
