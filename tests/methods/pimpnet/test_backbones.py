"""Geometry and numerics of the backbones."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torchvision.models.video import r3d_18

from adx.methods.input_layer import InputNormalization
from adx.methods.pimpnet import backbones
from adx.training.device import select_hardware
from adx.training.loader import BatchLoader
from scripts.benchmark.generated_scans import generate_scans


@pytest.mark.integration
def test_resnet18_matches_torchvision_with_reversed_axes():
    torch.manual_seed(0)
    reference = torch.nn.Sequential(*list(r3d_18().children())[:-2]).eval()
    backbone = backbones.build_resnet18(3, (33, 20, 9)).eval()
    for parameter, source in zip(backbone.parameters(), reference.parameters(), strict=True):
        parameter.data = source.data.transpose(2, 4) if source.ndim == 5 else source.data
    volumes = torch.rand(1, 3, 33, 20, 9)
    expected = reference(volumes.transpose(2, 4)).transpose(2, 4)
    torch.testing.assert_close(backbone(volumes), expected, rtol=1e-3, atol=1e-4)
    assert backbone.grid == expected.shape[2:]


def test_resnet18_has_published_grid():
    with torch.device("meta"):
        backbone = backbones.build_resnet18(1, (96, 114, 80))
    assert (backbone.grid, backbone.width) == ((6, 8, 10), 512)


@pytest.mark.integration
@pytest.mark.parametrize(("shape", "grid"), [((96, 114, 80), (3, 3, 2)), ((88, 5, 88), (2, 1, 2))])
def test_convnext_output_shape_matches_its_grid(shape, grid):
    with torch.device("meta"):
        backbone = backbones.build_convnext_tiny(1, shape)
        assert (
            backbone(torch.zeros(1, 1, *shape)).shape[1:]
            == (768, *grid)
            == (backbone.width, *backbone.grid)
        )


@pytest.mark.parametrize("z_score", [False, True])
@pytest.mark.parametrize(
    ("shape", "spacing"),
    [((88, 5, 88), (2, 2, 2)), ((52, 64, 54), (3, 3, 3)), ((97, 90, 1), (1, 1.5, 5))],
)
def test_small_backbone_receptive_field_is_centered_on_cell(shape, spacing, z_score):
    backbone = backbones.build_small_backbone(1, shape, spacing, 4, z_score=z_score).eval()
    for parameter in backbone.parameters():
        parameter.data.fill_(0.1)
    volumes = torch.ones(1, 1, *shape, requires_grad=True)
    features = backbone(volumes)
    cell = np.array(backbone.grid) // 2
    features[0, 0, *cell].backward()
    gradient = volumes.grad[0, 0].numpy()
    centroid = [np.average(axis, weights=gradient) for axis in np.indices(shape)]
    offsets_mm = (
        np.abs(np.argwhere(gradient) - (backbone.origin + cell * backbone.stride)) * spacing
    )
    is_in_box = offsets_mm.max(axis=1) < 12  # Half of the default box.
    assert gradient[gradient != 0][is_in_box].sum() > 0.8 * gradient.sum()
    assert offsets_mm.max() < 12 + z_score * 4 * backbones.Z_SCORE_SMOOTHING_MM
    is_long_axis = np.array(backbone.grid) > 4
    assert features.shape[2:] == backbone.grid
    np.testing.assert_allclose(
        np.array(centroid)[is_long_axis],
        (backbone.origin + cell * backbone.stride)[is_long_axis],
        atol=0.01,
    )


def test_average_pool_matches_torch():
    backbone = backbones.Backbone(2, (7, 9, 4))
    backbone.add_average_pool((2, 3, 1))
    volumes = torch.rand(2, 2, 7, 9, 4)
    expected = F.avg_pool3d(volumes, (2, 3, 1), ceil_mode=True, divisor_override=6)
    torch.testing.assert_close(backbone(volumes), expected)


@pytest.mark.parametrize("class_count", [2, 3])
def test_class_contrast_weighting_peaks_in_lesion(class_count):
    scans = generate_scans(60, (12, 15, 12), class_count=class_count)
    layer = InputNormalization(1, scans.shape, channels_last=True)
    layer.fit_class_contrast(
        BatchLoader(scans, ["image"], select_hardware("cpu")),
        torch.nn.Identity(),
        focus=1,
        by_age=False,
    )
    gain, mean = layer.gain[0, ..., 0], scans.mean("image")
    assert -gain[4:8, 5:10, 4:8].max() > 5 * gain[:2].abs().max()  # Patients are darker there.
    np.testing.assert_allclose(layer.mean[0, ..., 0], (mean + mean[::-1]) / 2, atol=1e-5)


@pytest.mark.parametrize("shape", [(16, 60, 60), (14, 20, 90)])
def test_bf16_gradients_match_fp32_for_two_sagittal_cells(shape):
    torch.manual_seed(0)
    hardware = select_hardware("cpu")
    if not hardware.bf16:
        pytest.skip("this processor has no bf16 instructions")
    backbone = hardware.move_network(backbones.build_small_backbone(1, shape, (2, 2, 2), 8))
    volumes = torch.rand(4, 1, *shape)
    fp32_gradients = torch.autograd.grad(backbone(volumes).exp().sum(), backbone.parameters())
    with hardware.autocast():
        bf16_gradients = torch.autograd.grad(
            backbone(volumes).float().exp().sum(), backbone.parameters()
        )
    assert backbone.grid[0] == 2
    for actual, expected in zip(bf16_gradients, fp32_gradients, strict=True):
        assert actual.ndim < 5 or (actual - expected).norm() < 0.1 * expected.norm()
