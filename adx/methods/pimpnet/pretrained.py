"""Resolution, download and loading of the backbone weights that `model.pretrained` names.

The timm and torchvision weights are inflated to 3-D in RAS axis order.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from adx.console import console
from adx.errors import InputError
from adx.methods.pimpnet.backbones import CONVNEXT_DEPTHS, build_convnext_tiny, build_resnet18
from adx.storage.hashing import compute_file_digest

BACKBONE_BUILDERS = {"resnet18": build_resnet18, "convnext_tiny": build_convnext_tiny}
KINETICS_URL = "https://download.pytorch.org/models/r3d_18-b3b3357e.pth"
IMAGENET_REPOSITORIES = {
    "resnet18": "timm/resnet18.a1_in1k",
    "convnext_tiny": "timm/convnext_tiny.fb_in1k",
}
_OFFLINE_HINT = "and set model.pretrained=FILE. model.pretrained=none starts from random weights."
_SUPPORTED_SOURCES = {
    "resnet18": "torchvision's r3d_18, or the resnet18 of timm or torchvision",
    "convnext_tiny": "timm's convnext_tiny, with 2-D or 3-D kernels",
}


def validate_pretrained_option(name: str, option: str) -> None:
    """Raise `InputError` if `option` is incompatible with the backbone. No file is opened.

    Args:
        name: Value of `model.backbone`.
        option: Value of `model.pretrained`: auto, none, kinetics, imagenet, or a path.
    """
    if name not in BACKBONE_BUILDERS and option not in ("auto", "none"):
        raise InputError(
            f"model.backbone={name} has no pretrained weights. Omit model.pretrained, or "
            f"choose one of the backbones {', '.join(BACKBONE_BUILDERS)}."
        )
    if option == "kinetics" and name != "resnet18":
        raise InputError("Kinetics weights exist for resnet18 only. Use model.pretrained=imagenet.")


def fetch_pretrained_weights(name: str, option: str) -> str:
    """Download the weights and load them on the meta device, to raise errors before training.

    Args:
        name: Value of `model.backbone`.
        option: Value of `model.pretrained`.

    Returns:
        `option` with `auto` resolved, so that all folds start from the same weights.
    """
    if (option := _resolve_option(name, option)) != "none":
        with torch.device("meta"):
            backbone = BACKBONE_BUILDERS[name](1, (32, 32, 32))
        load_inflated_weights(backbone, name, _fetch_weights_file(name, option)[0])
    return option


def load_pretrained_weights(backbone: nn.Module, name: str, option: str) -> dict[str, str]:
    """Load pretrained weights, and return their `source` and `sha256`.

    Args:
        backbone: Modified in place.
        name: Value of `model.backbone`.
        option: Value of `model.pretrained`.
    """
    if (option := _resolve_option(name, option)) == "none":
        return {"source": "random", "sha256": ""}
    path, source = _fetch_weights_file(name, option)
    load_inflated_weights(backbone, name, path)
    return {"source": source, "sha256": compute_file_digest(path)}


def _resolve_option(name: str, option: str) -> str:
    if name not in BACKBONE_BUILDERS:
        return "none"
    if option == "auto" and name == "resnet18":
        try:
            _download_kinetics_weights()
            return "kinetics"
        except InputError:
            console.print(
                "The Kinetics weights cannot be downloaded. "
                "resnet18 starts from ImageNet weights instead."
            )
    return "imagenet" if option == "auto" else option


def _fetch_weights_file(name: str, option: str) -> tuple[Path, str]:
    """Return the path of the weights for a resolved option, and a description of their source."""
    if option == "kinetics":
        return _download_kinetics_weights(), "Kinetics-400 (torchvision's r3d_18)"
    if option == "imagenet":
        repository = IMAGENET_REPOSITORIES[name]
        return _download_imagenet_weights(repository), f"ImageNet ({repository}), inflated to 3-D"
    if not (path := Path(option).expanduser()).is_file():
        raise InputError(
            f"model.pretrained={option} is not a file, nor auto, none, kinetics or imagenet."
        )
    return path, f"the file {path.name}"


def _download_kinetics_weights() -> Path:
    path = Path(torch.hub.get_dir(), "checkpoints", KINETICS_URL.rpartition("/")[2])
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(KINETICS_URL, str(path), path.stem.partition("-")[2])
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"The Kinetics weights cannot be downloaded ({error}). "
            f"Use model.pretrained=imagenet, or download {KINETICS_URL} {_OFFLINE_HINT}"
        ) from None
    return path


def _download_imagenet_weights(repository: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # A failed transfer raises exception types of two other libraries.
        raise InputError(
            f"The ImageNet weights cannot be downloaded ({type(error).__name__}). Download "
            f"model.safetensors from the Hugging Face repository {repository} {_OFFLINE_HINT}"
        ) from None


def load_inflated_weights(backbone: nn.Module, name: str, path: Path) -> None:
    """Copy the weights in a file into a backbone.

    Args:
        backbone: Modified in place.
        name: Value of `model.backbone`.
        path: A .safetensors or .pth file with a `state_dict`.

    Raises:
        InputError: If the file is corrupt, or does not match the backbone.
    """
    hint = f"Use a .safetensors or .pth file with the state_dict of {_SUPPORTED_SOURCES[name]}."
    state: Any
    try:
        is_safetensors = path.suffix.lower() == ".safetensors"
        # weights_only prevents the execution of code from the file.
        state = load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
        state = {k.removeprefix("module."): v for k, v in state.get("state_dict", state).items()}
    except Exception:  # A corrupt pickle can raise almost any exception type.
        raise InputError(f"{path} is corrupt, or holds more than plain tensors. {hint}") from None

    layers = [layer for layer in backbone.modules() if list(layer.parameters(recurse=False))]
    is_video = "stem.0.weight" in state
    prefixes = _generate_resnet_keys(is_video) if name == "resnet18" else _generate_convnext_keys()
    for layer, prefix in zip(layers, prefixes, strict=True):
        for tensor_name, target in layer.state_dict().items():
            if "." in tensor_name or tensor_name == "num_batches_tracked":
                continue
            key = f"{prefix}.{tensor_name}"
            if not isinstance(state.get(key), Tensor):
                raise InputError(f"{path} lacks {key}. {hint}")
            value = _inflate_kernel(state[key].float(), target, is_stem=layer is layers[0])
            if value.shape != target.shape or not value.isfinite().all():
                raise InputError(f"{key} in {path} has the wrong shape, or is not finite. {hint}")
            target.copy_(value)


def _inflate_kernel(source: Tensor, target: Tensor, is_stem: bool) -> Tensor:
    """Convert a ([time,] height, width) kernel to (x, y, z), preserving its DC response."""
    if target.ndim < 5 or source.ndim < 4:
        return source
    if source.ndim == 4:
        depth = target.shape[4]
        source = source[:, :, None].expand(-1, -1, depth, -1, -1) / depth
    if is_stem:
        channel_sum, channel_count = source.sum(dim=1, keepdim=True), target.shape[1]
        source = channel_sum.expand(-1, channel_count, -1, -1, -1) / channel_count
    return source.transpose(2, 4)


def _generate_resnet_keys(is_video: bool) -> Iterator[str]:
    yield from ("stem.0", "stem.1") if is_video else ("conv1", "bn1")
    video_names = ["conv1.0", "conv1.1", "conv2.0", "conv2.1"]
    names = video_names if is_video else ["conv1", "bn1", "conv2", "bn2"]
    for stage in range(1, 5):
        for block in range(2):
            shortcut = ["downsample.0", "downsample.1"] if stage > 1 and block == 0 else []
            yield from (f"layer{stage}.{block}.{name}" for name in names + shortcut)


def _generate_convnext_keys() -> Iterator[str]:
    for stage, depth in enumerate(CONVNEXT_DEPTHS):
        downsampling = f"stages.{stage}.downsample" if stage else "stem"
        yield from (f"{downsampling}.0", f"{downsampling}.1")
        for block in range(depth):
            for suffix in ("", ".conv_dw", ".norm", ".mlp.fc1", ".mlp.fc2"):
                yield f"stages.{stage}.blocks.{block}{suffix}"
