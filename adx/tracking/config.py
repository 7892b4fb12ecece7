"""The `tracking` settings."""

from dataclasses import dataclass, field

from adx.errors import InputError

_RESERVED_TAGS = {
    *("adx", "mlflow", "sweep", "model", "recipe", "variant", "data", "cohort", "synthetic"),
    *("directory", "edited", "evaluation", "folds_finished", "trained_on", "training_run"),
    *("search", "search_fold"),
}


def is_reserved_tag(key: str) -> bool:
    """Return whether adx or MLflow sets the tag `key`."""
    return key.partition(".")[0] in _RESERVED_TAGS


@dataclass(frozen=True, kw_only=True)
class TrackingConfig:
    """Settings of the MLflow logging.

    Attributes:
        experiment: The name of the MLflow experiment.
        share_people: Uploads subject-level files to a tracking server too.
        name: Replaces the model and the cohort in the run's name. Swept values are appended.
        tags: Additional tags of the run.
    """

    experiment: str
    share_people: bool
    name: str | int | float | None = None
    tags: dict[str, str | int | float | bool] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for key in self.tags:
            if is_reserved_tag(key):
                raise InputError(f"adx sets the tag tracking.tags.{key}. Choose another name.")
