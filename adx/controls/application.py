"""Apply the configured control to a task and to preprocessed volumes."""

from adx.cohort.schema import select_included_scans
from adx.cohort.tasks import Task
from adx.controls.config import ControlConfig
from adx.controls.labels import PermutedLabelsTask, PlantedLesionTask
from adx.controls.volumes import plant_lesions, replace_with_brain_masks
from adx.preprocess.results import PreprocessedCohort, PreprocessedT1Cohort
from adx.scans import Scans


def is_volume_control(control: ControlConfig) -> bool:
    """Return whether `control` modifies image volumes."""
    return control.name in ("outline", "planted")


def apply_label_control(control: ControlConfig, task: Task) -> Task:
    """Return the task that assigns the labels of a control run.

    Args:
        control: The `control` group.
        task: The configured task, which is returned if the control keeps the labels.
    """
    wrapper = {"permuted": PermutedLabelsTask, "planted": PlantedLesionTask}.get(control.name)
    return wrapper(name=task.name, task=task, seed=control.seed) if wrapper else task


def apply_volume_control(control: ControlConfig, scans: Scans, cohort: PreprocessedCohort) -> Scans:
    """Return `scans` with their volumes modified, or unchanged if `control` modifies none.

    Args:
        control: The `control` group.
        scans: The included scans of `cohort`, in order.
        cohort: Supplies the brain masks and the transforms to the template.
    """
    if not (is_volume_control(control) and scans.volumes):
        return scans
    assert isinstance(cohort, PreprocessedT1Cohort)
    masks, rows = cohort.stack_volumes("mask"), select_included_scans(cohort.table).index
    if control.name == "outline":
        return replace_with_brain_masks(scans, masks)
    return plant_lesions(
        scans,
        masks,
        control,
        lambda index: cohort.load_transforms(rows[index]).compute_template_coordinates(),
    )
