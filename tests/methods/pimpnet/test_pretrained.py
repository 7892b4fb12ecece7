"""Pretrained weights, against the timm and torchvision networks. Downloads are mocked."""

import hashlib
import shutil
from urllib.error import URLError

import huggingface_hub
import pytest
import timm
import torch
from safetensors.torch import save_file
from torchvision.models.video import R3D_18_Weights, r3d_18

from adx.config.schema import build_config_field
from adx.errors import InputError
from adx.methods.pimpnet import pretrained
from adx.methods.pimpnet.backbones import build_convnext_tiny, build_resnet18
from adx.methods.protocol import Context
from scripts.benchmark.generated_scans import generate_scans
from tests.support.config import make_config

pytestmark = pytest.mark.integration


def randomize_vectors(network):
    """Randomize the normalization parameters and biases, and return `network` in eval mode."""
    torch.manual_seed(0)
    for tensor in network.state_dict().values():
        if tensor.ndim == 1:
            tensor.uniform_(0.5, 1)
    return network.eval()


@pytest.fixture(scope="module")
def backbone():
    return build_resnet18(1, (20, 24, 9)).eval()


@pytest.fixture(scope="module")
def resnet_2d(tmp_path_factory):
    """A 2-D ResNet-18, with the path of its weights."""
    reference, path = (
        randomize_vectors(timm.create_model("resnet18")),
        tmp_path_factory.mktemp("weights") / "a.pth",
    )
    torch.save(reference.state_dict(), path)
    return reference, path


@pytest.fixture(autouse=True)
def mock_failing_downloads(monkeypatch, tmp_path):
    def raise_url_error(*arguments):
        raise URLError("no network")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", raise_url_error)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", raise_url_error)


def assert_slice_features_close(backbone, reference, depth):
    """Compare on one slice, where zero padding leaves only the center of an inflated kernel."""
    for layer in backbone.modules():
        if isinstance(layer, torch.nn.Conv3d) and layer.padding[2]:
            layer.weight.data *= layer.kernel_size[2]
    image = torch.rand(1, 1, 64, 32)
    actual = backbone(image.mT[..., None].expand(-1, -1, -1, -1, depth))[..., 0].mT
    expected = reference.forward_features(image.expand(-1, 3, -1, -1))
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)


def test_inflated_resnet_matches_timm_without_max_pooling(backbone, resnet_2d):
    reference, path = resnet_2d
    record = pretrained.load_pretrained_weights(backbone, "resnet18", str(path))
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    assert record == {"source": "the file a.pth", "sha256": digest}
    reference.maxpool = torch.nn.Identity()
    assert_slice_features_close(backbone, reference, depth=1)


def test_inflated_convnext_matches_timm(monkeypatch, tmp_path):
    reference, path = (
        randomize_vectors(timm.create_model("convnext_tiny")),
        tmp_path / "model.safetensors",
    )
    save_file(reference.state_dict(), path)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *names: path)
    backbone = build_convnext_tiny(1, (32, 64, 4)).eval()
    assert pretrained.fetch_pretrained_weights("convnext_tiny", "auto") == "imagenet"
    assert (
        "timm/convnext_tiny"
        in pretrained.load_pretrained_weights(backbone, "convnext_tiny", "auto")["source"]
    )
    assert_slice_features_close(backbone, reference, depth=4)


def test_auto_loads_kinetics_weights_equivalent_to_torchvision(backbone, monkeypatch, tmp_path):
    reference, requested_urls = randomize_vectors(r3d_18()), []

    def save_mock_weights(url, target, hash_prefix):
        requested_urls.append(url)
        torch.save(reference.state_dict(), target)

    monkeypatch.setattr(torch.hub, "download_url_to_file", save_mock_weights)
    assert pretrained.load_pretrained_weights(backbone, "resnet18", "auto")["source"].startswith(
        "Kinetics"
    )
    assert requested_urls == [R3D_18_Weights.KINETICS400_V1.url]
    volumes = torch.rand(1, 1, 20, 24, 9)
    features = torch.nn.Sequential(*list(reference.children())[:-2])
    expected = features(volumes.expand(-1, 3, -1, -1, -1).transpose(2, 4)).transpose(2, 4)
    torch.testing.assert_close(backbone(volumes), expected, rtol=1e-3, atol=1e-2)
    shutil.rmtree(tmp_path)


def test_imagenet_download_error_suggests_local_file(backbone):
    with pytest.raises(InputError, match=r"timm/resnet18.*model\.pretrained=FILE"):
        pretrained.load_pretrained_weights(backbone, "resnet18", "imagenet")


def test_kinetics_option_does_not_fall_back(backbone, resnet_2d, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *names: resnet_2d[1])
    with pytest.raises(InputError, match=r"Kinetics.*model\.pretrained=imagenet"):
        pretrained.load_pretrained_weights(backbone, "resnet18", "kinetics")


def test_auto_falls_back_to_imagenet_with_notice(backbone, resnet_2d, monkeypatch, capsys):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *names: resnet_2d[1])
    record = pretrained.load_pretrained_weights(backbone, "resnet18", "auto")
    assert record["source"].startswith("ImageNet")
    assert "starts from ImageNet weights instead" in capsys.readouterr().err
    assert pretrained.fetch_pretrained_weights("resnet18", "auto") == "imagenet"


@pytest.fixture(scope="module")
def fine_tuning(resnet_2d, tmp_path_factory):
    """A method after one step from a weights file that is then deleted, its config, and scans."""
    path = shutil.copy(resnet_2d[1], tmp_path_factory.mktemp("fine_tuning") / "custom.pth")
    one_step = ["trainer.epochs=1", "trainer.warmup=0", "model.schedule.pretraining_epochs=0"]
    config = make_config("model.backbone=resnet18", f"model.pretrained={path}", *one_step)
    method, scans = build_config_field(config, "model"), generate_scans(4, (8, 8, 4))
    method.fit(scans[:2], scans[2:], Context(build_config_field(config, "trainer"), seed=0))
    path.unlink()
    return method, config, scans


def test_pretrained_backbone_uses_reduced_learning_rate(fine_tuning, resnet_2d):
    # The magnitude of Adam's first update equals the learning rate.
    update = fine_tuning[0].network_.backbone[1].bias.cpu() - resnet_2d[0].bn1.bias
    assert update.abs().max().item() == pytest.approx(0.0005, rel=0.05)


def test_loaded_model_reports_source_of_deleted_weights_file(fine_tuning, tmp_path):
    method, config, scans = fine_tuning
    method.save(tmp_path)
    loaded = build_config_field(config, "model")
    loaded.load(tmp_path)
    (row,) = loaded.explain(scans[2:]).tables["starting_weights"]
    assert row["source"] == "the file custom.pth"


class ExecutablePickle:
    def __reduce__(self):
        return print, ("executed",)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "is not a file"),
        (ExecutablePickle(), "more than plain tensors"),
        ({"other": torch.zeros(1)}, r"lacks conv1\.weight"),
        ({"conv1.weight": torch.zeros(64, 3, 5, 5)}, "wrong shape"),
    ],
)
def test_invalid_weights_file_is_rejected_before_training(tmp_path, capsys, content, message):
    path = tmp_path / "custom.pth"
    if content:
        torch.save(content, path)
    with pytest.raises(InputError, match=message) as error:
        pretrained.fetch_pretrained_weights("resnet18", str(path))
    assert "custom.pth" in str(error.value) and "executed" not in capsys.readouterr().out
