"""Store the explanations of a fold's test scans, and compute their metrics and sanity checks."""

from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from adx.evaluation import sanity_checks
from adx.experiment.dataset import Dataset
from adx.experiment.map_metrics import measure_maps
from adx.experiment.stage_configs import FoldConfig
from adx.imaging.image import Image
from adx.methods.bundle import ModelBundle
from adx.methods.protocol import Context, Explanation, Method
from adx.methods.weights import save_weights
from adx.runs import results
from adx.runs.directory import make_scan_file_names, sanitize_file_name
from adx.runs.fold_workspace import FoldWorkspace
from adx.scans import Scans
from adx.tabular.csv_io import write_table

_WRITER_THREAD_COUNT = 8


def write_explanations(
    bundle: ModelBundle,
    predictions: pd.DataFrame,
    config: FoldConfig,
    dataset: Dataset,
    workspace: FoldWorkspace,
    context: Context,
) -> dict[str, float]:
    """Write the tables, figures and maps that explain a fold's model, and return their metrics.

    Args:
        bundle: The model, already saved in `workspace.staging_directory`.
        predictions: Its prediction table for the fold's test scans.
        config: The configuration that it was fitted with.
        dataset: The scans and their splits.
        workspace: Identifies the fold. Its staging directory receives the files.
        context: The fold's seed and checkpoint directory, for the sanity checks.
    """
    from adx.report.sections import examples  # Keeps matplotlib out of the start-up time.

    index, directory = workspace.fold.index, workspace.staging_directory
    labeled = dataset.get_partition(index, "test")
    test, synthetic = labeled.hide_labels(), config.data.synthetic
    checked_indices = _select_patient_scans(labeled, config.checks.scans).tolist()
    reused_indices = {*checked_indices, *examples.select_examples(predictions).index}
    explanation = _cache_maps(bundle.explain(test), reused_indices)
    rows = dataset.included_scans.iloc[test.rows].reset_index(drop=True)
    for name, records in explanation.tables.items():
        if "scan" in (table := pd.DataFrame(list(records))):
            identifiers = rows.loc[table.pop("scan"), ["subject", "session"]]
            table = identifiers.reset_index(drop=True).join(table)
        write_table(directory / f"{sanitize_file_name(name)}.csv", table)
    if explanation.arrays:
        save_weights(directory, explanation.arrays, results.EXPLANATION_ARRAYS_FILE)
    _write_exhibits(explanation, test, directory / results.EXHIBITS_DIRECTORY, config)
    is_first = index == config.cv.select_folds(dataset.splits)[0]
    if is_first and (html := examples.render_examples(explanation, test, predictions, synthetic)):
        (directory / examples.EXAMPLES_FILE).write_text(html, encoding="utf-8")
    return {
        **explanation.metrics,
        **_write_maps(explanation, test, rows, dataset, directory),
        **run_sanity_checks(bundle.method, explanation, config, dataset, index, directory, context),
    }


def run_sanity_checks(
    method: Method,
    explanation: Explanation,
    config: FoldConfig,
    dataset: Dataset,
    fold_index: int,
    directory: Path,
    context: Context,
) -> dict[str, float]:
    """Return the `checks/*` metrics, and store the maps that measure stability across folds.

    Args:
        method: The fitted method.
        explanation: Its explanation of the fold's test scans.
        config: Supplies `checks`, and the unfitted model for the randomization tests.
        dataset: The scans and their splits.
        fold_index: The fold that `method` was fitted to.
        directory: Holds the saved method, and receives the maps.
        context: The fold's seed and checkpoint directory.
    """
    test, scan_count = dataset.get_partition(fold_index, "test"), config.checks.scans
    if not scan_count or not explanation.evidence or not test.volumes:
        return {}
    rng = np.random.default_rng(context.seed)
    metrics = run_deletion_test(method, explanation.evidence, config, dataset, fold_index, rng)

    # All folds use the same probe scans, regardless of their role in the fold.
    probes = dataset.scans[_select_patient_scans(dataset.scans, scan_count)]

    def compute_probe_maps(model: Method) -> sanity_checks.AttributionMaps:
        full_maps = sanity_checks.compute_attribution_maps(model, probes)
        return sanity_checks.sample_brain_voxels(full_maps, probes)

    def compute_similarity(model: Method) -> float:
        return sanity_checks.compute_mean_correlation(probe_maps, compute_probe_maps(model))

    probe_maps = compute_probe_maps(method)
    save_weights(directory, {"maps": probe_maps}, sanity_checks.PROBES_FILE)
    with config.trainer.use_device():
        shuffled = sanity_checks.load_with_shuffled_weights(directory, config.model, rng)
    if shuffled:
        metrics["checks/like_random_weights"] = compute_similarity(shuffled)
    if config.checks.labels:
        checkpoints = context.checkpoints and context.checkpoints / "permuted"
        context = replace(context, checkpoints=checkpoints)
        train, validation = dataset.get_fit_partitions(fold_index)
        permuted = sanity_checks.fit_with_permuted_labels(config.model, train, validation, context)
        metrics["checks/like_random_labels"] = compute_similarity(permuted)
    return metrics


def run_deletion_test(
    method: Method,
    compute_map: Callable[[int], NDArray[np.floating]],
    config: FoldConfig,
    dataset: Dataset,
    fold_index: int,
    rng: np.random.Generator,
) -> dict[str, float]:
    """Return the deletion metrics of the fold's first `checks.scans` test patients, if it has any.

    Args:
        method: The fitted method.
        compute_map: Maps the index of a test scan to its attribution map.
        config: Supplies `checks`.
        dataset: The scans and their splits.
        fold_index: The fold that `method` was fitted to.
        rng: Draws the chance level.
    """
    train, test = (dataset.get_partition(fold_index, role) for role in ("train", "test"))
    if not len(indices := _select_patient_scans(test, config.checks.scans)):
        return {}
    maps = np.stack([compute_map(index) for index in indices.tolist()])
    controls = train[train.labels == 0]
    return sanity_checks.compute_deletion_faithfulness(method, test[indices], maps, controls, rng)


def _select_patient_scans(scans: Scans, max_count: int) -> NDArray[np.intp]:
    """Return the index of the first scan of up to `max_count` subjects outside the first class."""
    indices = np.flatnonzero(scans.labels > 0)
    return indices[np.unique(scans.subjects[indices], return_index=True)[1]][:max_count]


def _cache_maps(explanation: Explanation, indices: Container[int]) -> Explanation:
    """Memoize the maps of the scans at `indices` only. All maps would not fit in memory."""
    if (compute_map := explanation.evidence) is None:
        return explanation
    get_map = cache(compute_map)
    return replace(explanation, evidence=lambda i: (get_map if i in indices else compute_map)(i))


def _write_exhibits(
    explanation: Explanation, scans: Scans, directory: Path, config: FoldConfig
) -> None:
    from adx.report import figures
    from adx.report.figure_export import export_figure, render_png

    captions, synthetic = [], config.data.synthetic
    for rank, exhibit in enumerate(explanation.exhibits, start=1):
        directory.mkdir(exist_ok=True)
        file_name = f"{rank}-{sanitize_file_name(exhibit.title)}.png"
        figure = figures.plot_exhibit_or_chart(exhibit, scans.affine)
        (directory / file_name).write_bytes(render_png(figure, synthetic))
        if config.figures:
            export_figure(figure, (directory / file_name).with_suffix(""), synthetic)
        captions.append({"title": exhibit.title, "caption": exhibit.caption, "file": file_name})
    if captions:
        results.write_json(directory / results.CAPTIONS_FILE, captions)


def _write_maps(
    explanation: Explanation, scans: Scans, rows: pd.DataFrame, dataset: Dataset, directory: Path
) -> dict[str, float]:
    """Write each scan's map and the class means, and return the overlap and density metrics."""
    if explanation.evidence is None:
        return {}
    (directory / "maps").mkdir()
    paths = [directory / "maps" / f"{name}.nii.gz" for name in make_scan_file_names(rows)]
    maps = _save_in_background(map(explanation.evidence, range(len(scans))), paths, scans.affine)
    metrics, means = measure_maps(
        enumerate(maps), scans, dataset, is_relevance=explanation.is_relevance
    )
    if means.subject_counts.any():
        means.save(directory)
    return metrics


def _save_in_background(
    maps: Iterable[NDArray[np.floating]], paths: Sequence[Path], affine: NDArray[np.float64]
) -> Iterator[NDArray[np.float32]]:
    """Yield each map while a thread saves it. Compressing a map takes longer than computing it."""
    pending: deque[Future[None]] = deque()
    with ThreadPoolExecutor(_WRITER_THREAD_COUNT) as pool:
        for values, path in zip(maps, paths, strict=True):
            image = Image(values.astype(np.float32), affine)
            pending.append(pool.submit(image.save, path))
            yield image.data
            if len(pending) > _WRITER_THREAD_COUNT:
                pending.popleft().result()
    for future in pending:
        future.result()
