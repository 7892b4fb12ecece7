"""Tests of fitted JAL models on small generated scans."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from adx.config.schema import build_config_field
from adx.errors import InputError
from adx.methods.jal.inference import compute_input_gradients
from adx.methods.jal.loader import MultimodalLoader
from adx.methods.protocol import Context
from adx.report import figures
from scripts.benchmark.generated_scans import generate_scans
from tests.support.config import make_config

SHAPE = (8, 8, 8)


def fit_method(train, *overrides, **context_options):
    config = make_config("model=jal", "trainer.device=cpu", *overrides)
    method = build_config_field(config, "model")
    context = Context(build_config_field(config, "trainer"), seed=0, **context_options)
    method.fit(train, train[:12], context)
    return method


def replace_volumes(scans, **volumes):
    """Return the scans with these volumes, and with a brain mask that covers the whole grid."""
    mask = np.ones((len(scans), *SHAPE))
    return replace(scans, volumes={**scans.volumes, "mask": mask, **volumes})


def make_two_patch_scans():
    """Return four classes that differ in one patch in the deformed half and one in the other."""
    scans = generate_scans(260, SHAPE, class_count=4)
    images = np.random.default_rng(0).normal(0.5, 0.15, (260, *SHAPE))
    images[:, [1, 2, 5, 6], 2:6, 2:6] += 0.15 * (scans.labels - 1.5)[:, None, None, None]
    jacobians = np.ones_like(images)
    jacobians[:, :4] = 1.3
    return replace_volumes(scans, image=images.astype("f"), jacobian=jacobians.astype("f"))


def make_scans_with_missing_cts():
    """Return 40 scans, of which every fifth has no CT."""
    scans = generate_scans(40, SHAPE)
    has_ct = scans.rows % 5 > 0
    return replace_volumes(scans, ct=scans.volumes["ct"] * has_ct[:, None, None, None])


@pytest.fixture(scope="module", params=["early", "late"])
def fusion_methods(request, tmp_path_factory):
    """A fusion model fitted on the first 30 scans, and a copy that was saved and loaded."""
    overrides = [f"model.fusion={request.param}", "model.smoothing=1"]  # The lesion is 2 voxels.
    train, directory = make_scans_with_missing_cts()[:30], tmp_path_factory.mktemp("weights")
    method = fit_method(train, *overrides, "trainer.augmentation.flip=false")
    method.save(directory)
    loaded_method = build_config_field(make_config("model=jal", *overrides), "model")
    loaded_method.load(directory)
    return method, loaded_method


@pytest.fixture
def fusion_method(fusion_methods):
    return fusion_methods[1]


@pytest.fixture
def held_out_scans():
    return make_scans_with_missing_cts()[30:]


@pytest.mark.integration
def test_penalty_preset_determines_gradient_energy_in_deformed_half():
    scans = make_two_patch_scans()
    recipe = ["trainer=paper", "trainer.learning_rate=0.003", "trainer.epochs=5"]

    def measure_energy(preset, weight):
        overrides = [*recipe, f"model.preset={preset}", f"model.penalty={weight}"]
        method = fit_method(scans[:200], *overrides)
        return method.explain(scans[200:].hide_labels()).metrics["agreement/energy"]

    baseline = measure_energy("intent", 0)
    assert measure_energy("intent", 0.01) > baseline + 0.1
    assert measure_energy("paper", 0.1) < baseline - 0.1


def test_loaded_fusion_model_reproduces_probabilities(fusion_methods, held_out_scans):
    expected, actual = (method.predict(held_out_scans).probabilities for method in fusion_methods)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_fusion_model_classifies_held_out_scans(fusion_method, held_out_scans):
    probabilities = fusion_method.predict(held_out_scans).probabilities
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert np.array_equal(probabilities.argmax(axis=1), held_out_scans.labels)


def test_removing_ct_changes_only_scans_with_ct(fusion_method, held_out_scans):
    volumes = held_out_scans.volumes
    without_ct = replace(held_out_scans, volumes={**volumes, "ct": 0 * volumes["ct"]})
    before = fusion_method.predict(held_out_scans).probabilities
    after = fusion_method.predict(without_ct).probabilities
    is_changed = np.abs(np.log(after / before)).max(axis=1) > 1e-4
    assert np.array_equal(is_changed, held_out_scans.rows % 5 > 0)


def test_fusion_explanation_measures_each_available_modality(fusion_method, held_out_scans):
    explanation = fusion_method.explain(held_out_scans.hide_labels())
    assert explanation.metrics["fusion/with_ct"] == 0.8
    assert [len(rows) for rows in explanation.tables.values()] == [10, 8]
    assert "ct_agreement/other_dice" in explanation.metrics


def test_explanation_of_single_scan_without_ct_omits_undefined_metrics(
    fusion_method, held_out_scans
):
    explanation = fusion_method.explain(held_out_scans[:1].hide_labels())
    assert "no CT" in explanation.case(0).summary
    assert not any("other" in name or name.startswith("ct_") for name in explanation.metrics)


@pytest.mark.integration
def test_case_figure_has_nine_slices_with_three_colorbars(fusion_method, held_out_scans):
    chart = fusion_method.explain(held_out_scans.hide_labels()).case(1).exhibits[-1]
    assert len(figures.plot_exhibit_or_chart(chart, held_out_scans.affine).axes) == 12


def test_late_fusion_averages_probabilities_of_available_branches():
    scans = make_scans_with_missing_cts()
    method = fit_method(scans, "model.fusion=late", "trainer.epochs=1")
    names = ("image", "grey", "ct")
    images = np.array([[scans.read(name, index) for name in names] for index in (0, 1)])

    logits = method.network_.eval()(torch.from_numpy(images))

    branch_probabilities = logits.softmax(dim=2).numpy(force=True)
    expected = [branch_probabilities[0, 0], branch_probabilities[1].mean(axis=0)]
    np.testing.assert_allclose(method.predict(scans[:2]).probabilities, expected, atol=1e-6)


def test_fusion_rejects_class_without_ct():
    scans = make_scans_with_missing_cts()
    scans.volumes["ct"][scans.labels == 1] = 0
    with pytest.raises(InputError, match=r"no class1 scan .* model\.fusion=mri"):
        fit_method(scans, "model.fusion=early")


def test_input_gradient_matches_finite_differences():
    scans = replace_volumes(generate_scans(16, SHAPE))
    method = fit_method(scans, "trainer.epochs=1")
    loader = MultimodalLoader(scans, ["image", "grey"], method.hardware_, method.mean_image_[0])
    network = copy.deepcopy(method.network_).double().eval()
    image = loader.load_batch(np.array([3])).volumes
    step = 1e-7 * torch.randn(image.shape, dtype=torch.float64, generator=torch.manual_seed(0))

    upper, lower = (network(image + offset).log_softmax(2).sum().item() for offset in (step, -step))

    derivative = (compute_input_gradients(method.network_, loader, 3) * step.numpy()).sum()
    assert derivative == pytest.approx((upper - lower) / 2, rel=1e-3)


@pytest.mark.integration
def test_resumed_fit_matches_uninterrupted_fit(tmp_path):
    scans = make_scans_with_missing_cts()
    scans = scans[(scans.labels == 0) | (scans.rows < 20)]  # Unbalanced, so that ADASYN applies.
    overrides = ["model.fusion=late", "model.balance=adasyn", "trainer.epochs=3"]

    def raise_interrupt(epoch, metrics):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit_method(scans, *overrides, checkpoints=tmp_path, on_epoch=raise_interrupt)
    assert any(tmp_path.iterdir())
    fractions = []
    resumed = fit_method(scans, *overrides, checkpoints=tmp_path, on_progress=fractions.append)
    uninterrupted = fit_method(scans, *overrides)

    assert min(fractions) > 1 / 3
    torch.testing.assert_close(resumed.network_.state_dict(), uninterrupted.network_.state_dict())


def test_log_jacobian_baseline_is_linear_in_log_volume_ratio():
    scans, config = generate_scans(20, SHAPE), make_config("model=log_jacobian")
    method = build_config_field(config, "model")
    method.fit(scans, scans, Context(build_config_field(config, "trainer"), seed=0))
    jacobians = np.array([0.5, 1, 2])[:, None, None, None] * np.ones(SHAPE)

    probabilities = method.predict(
        replace(scans[:3], volumes={"jacobian": jacobians})
    ).probabilities

    differences = np.diff(np.log(probabilities[:, 1] / probabilities[:, 0]))
    assert differences[0] == pytest.approx(differences[1]) and differences[0] < 0
