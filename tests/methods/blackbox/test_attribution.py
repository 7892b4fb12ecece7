"""Tests of the black box's attribution maps."""

from collections import OrderedDict

import numpy as np
import pytest
import torch
from torch import nn

from adx.methods.blackbox.attribution import compute_attribution_map


@pytest.mark.integration
@pytest.mark.parametrize("kind", ["gradcam", "occlusion"])
def test_attribution_is_positive_for_all_classes_except_first(kind):
    # The logit of class k is the mean of channel k, which is 1 in the k-th third of the scan.
    identity = nn.Conv3d(3, 3, 1, bias=False)
    identity.weight.data = torch.eye(3).view(3, 3, 1, 1, 1)
    head = nn.Sequential(nn.AdaptiveAvgPool3d(1), nn.Flatten())
    network = nn.Sequential(OrderedDict(net=nn.Sequential(identity), final=head))
    scan = torch.eye(3).repeat_interleave(4, dim=1).view(1, 3, 12, 1, 1).repeat(1, 1, 1, 4, 4)

    attribution = compute_attribution_map(
        kind, network, scan.requires_grad_(), np.ones((12, 4, 4)), spacing=12
    )

    control, mild, severe = attribution.reshape(3, -1).mean(axis=1)
    assert control <= 0 < mild == pytest.approx(severe, rel=0.2)
