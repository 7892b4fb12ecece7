"""Post-hoc attribution maps, and three control maps that are independent of the network."""

import copy
import warnings
from typing import Literal
from zlib import crc32

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor, nn

AttributionKind = Literal["gradcam", "occlusion", "input", "edges", "random"]
OCCLUSION_SIZE_MM = 24


def compute_attribution_map(
    kind: AttributionKind, network: nn.Module, scan: Tensor, image: NDArray, spacing: float
) -> NDArray:
    """Return a map of the evidence for disease (any class but the first), shape (X, Y, Z).

    Args:
        kind: The attribution method. `input`, `edges` and `random` are the controls.
        network: A MONAI `Classifier`, without the input layer.
        scan: The output of the input layer, shape (1, C, X, Y, Z); 0 is the mean training scan.
        image: The preprocessed T1 image, shape (X, Y, Z).
        spacing: Voxel size in mm.
    """
    if kind == "input":
        return scan[0].sum(dim=0).numpy(force=True)
    if kind == "edges":
        return ndimage.gaussian_gradient_magnitude(image, 1)
    if kind == "random":
        return np.random.default_rng(crc32(image.tobytes())).random(image.shape) * (image > 0)
    from monai.visualize import GradCAM, OcclusionSensitivity

    if kind == "gradcam":
        layer_name = f"net.{list(dict(network.get_submodule('net').named_children()))[-1]}"
        # MONAI's default postprocessing would invert the map.
        grad_cam = GradCAM(copy.deepcopy(network), layer_name, postprocessing=lambda values: values)
        maps = [grad_cam(scan, class_idx=label) for label in range(1, network(scan).shape[1])]
        return torch.cat(maps).mean(dim=0)[0].numpy(force=True)
    mask_shape = [min(max(round(OCCLUSION_SIZE_MM / spacing), 1), size) for size in image.shape]
    occlusion = OcclusionSensitivity(
        network, mask_shape, 32, verbose=False, mode=0.0, overlap=0.25, activate=False
    )
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Using a non-tuple sequence")  # Raised inside MONAI.
        logit_drops = network(scan)[0].view(-1, 1, 1, 1) - occlusion(scan)[0][0]
    return (logit_drops[1:].mean(dim=0) - logit_drops[0]).numpy(force=True)
