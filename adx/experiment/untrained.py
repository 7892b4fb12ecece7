"""The headline explanation metrics of a fold's network before its first optimizer step."""

import copy

import numpy as np

from adx.evaluation.sanity_checks import UNTRAINED_PREFIX, NetworkMethod
from adx.experiment.dataset import Dataset
from adx.experiment.explanations import run_deletion_test
from adx.experiment.map_metrics import measure_maps
from adx.experiment.stage_configs import FoldConfig
from adx.methods.protocol import Context

COMPARED_METRICS = (
    "prototypes/global_size",
    "prototypes/local_size",
    "prototypes/sparsity",
    "prototypes/localization_consistency",
    "prototypes/entropy",
    "relevance/in_mask",
    "relevance/top10_share",
    "relevance/voxels_for_85",
    "truth/mass_in_lesion",
    "truth/loss_enrichment",
    "truth/peak_in_lesion",
    "truth/top_prototype_overlap",
    "checks/deletion",
    "agreement/enrichment",
    "agreement/spearman",
    "ct_agreement/enrichment",
    "ct_agreement/spearman",
)


def evaluate_untrained_network(
    config: FoldConfig, dataset: Dataset, fold_index: int, context: Context
) -> dict[str, float]:
    """Return `untrained/<name>` for each of `COMPARED_METRICS` that the model has.

    The values come from the same test scans as the trained model's. The result is empty for a
    model without a network, and with `checks.scans=0`.

    Args:
        config: The unfitted model, and `checks`.
        dataset: The scans and their splits.
        fold_index: The fold whose training scans fit the input layer.
        context: Supplies the fold's trainer configuration and seed.
    """
    if not config.checks.scans or not isinstance(config.model, NetworkMethod):
        return {}
    method = copy.deepcopy(config.model)
    context = Context(context.trainer, context.seed, skip_training=True)
    method.fit(*dataset.get_fit_partitions(fold_index), context)
    test = dataset.get_partition(fold_index, "test").hide_labels()
    explanation = method.explain(test)
    metrics = dict(explanation.metrics)
    if compute_map := explanation.evidence:
        is_relevance, has_lesions = explanation.is_relevance, "lesion" in test.volumes
        maps = (
            (index, compute_map(index))
            for index in range(len(test))
            if is_relevance or (has_lesions and test.read("lesion", index).any())
        )
        metrics |= measure_maps(maps, test, dataset, is_relevance=is_relevance)[0]
        rng = np.random.default_rng(context.seed)
        metrics |= run_deletion_test(method, compute_map, config, dataset, fold_index, rng)
    return {UNTRAINED_PREFIX + name: metrics[name] for name in COMPARED_METRICS if name in metrics}
