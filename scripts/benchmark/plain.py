"""The published networks as benchmark baselines: standard PyTorch layers, fp32, default settings.

Each constructor takes the grid shape (X, Y, Z) and the class count. Each `forward` takes images and
an auxiliary volume, both of shape (B, 1, X, Y, Z), and labels of shape (B,), and returns the loss
of the network's paper.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.grad import conv3d_input


class PimpNet(nn.Module):
    """torchvision's video ResNet-18 on two views, with the axial direction as time."""

    def __init__(self, shape: Sequence[int], class_count: int) -> None:
        from torchvision.models.video import r3d_18

        super().__init__()
        resnet = r3d_18()
        self.backbone = nn.Sequential(
            resnet.stem, resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4
        )
        self.head_weights = nn.Parameter(torch.rand(resnet.fc.in_features, class_count))

    def forward(self, images: Tensor, auxiliary_volumes: Tensor, labels: Tensor) -> Tensor:
        maps = F.softmax(self.backbone(images.transpose(2, 4).repeat(2, 3, 1, 1, 1)), dim=1)
        presences = maps.amax(dim=(2, 3, 4))
        agreement = torch.sum(maps[: len(images)] * maps[len(images) :], dim=1)
        usage = torch.tanh(presences.unflatten(0, (2, -1)).sum(dim=1))
        cross_entropy = F.cross_entropy(
            torch.log1p((presences @ self.head_weights.relu()) ** 2), labels.repeat(2)
        )
        return (
            2 * cross_entropy
            - 5 * torch.log(agreement + 1e-12).mean()
            - 2 * (usage + 1e-8).log().mean()
        )


class Graz(nn.Module):
    """The Graz+ classifier, with z+ relevance propagation from its output to the voxels."""

    def __init__(self, shape: Sequence[int], class_count: int) -> None:
        super().__init__()
        self.convolutions: list[nn.Conv3d] = []
        for channels in (1, 8, 8, 8):
            self.convolutions.extend([nn.Conv3d(channels, 8, 3, 1, 1), nn.Conv3d(8, 8, 3, 2, 1)])
        self.convolution_modules = nn.ModuleList(self.convolutions)
        cell_count = math.prod(-(-size // 16) for size in shape)
        self.hidden, self.output = nn.Linear(8 * cell_count, 16), nn.Linear(16, class_count)

    def compute_activations(self, images: Tensor) -> list[Tensor]:
        """Return the input of each layer, followed by the logits."""
        activations = [images]
        for convolution in self.convolutions:
            activations.append(F.relu(convolution(activations[-1])))
        activations.append(F.relu(self.hidden(activations[-1].flatten(1))))
        return [*activations, self.output(activations[-1])]

    def forward(self, images: Tensor, masks: Tensor, labels: Tensor) -> Tensor:
        activations = self.compute_activations(images)
        logits = activations.pop()
        relevance = F.softmax(logits, dim=1)
        for linear in (self.output, self.hidden):
            inputs, positive_weights = activations.pop(), linear.weight.clamp(min=0)
            ratios = relevance / (inputs.flatten(1) @ positive_weights.T + 1e-9)
            relevance = inputs * (ratios @ positive_weights).view_as(inputs)
        for convolution in reversed(self.convolutions):
            inputs, positive_weights = activations.pop(), convolution.weight.clamp(min=0)
            ratios = relevance / (
                F.conv3d(inputs, positive_weights, None, convolution.stride, 1) + 1e-9
            )
            backprojection = conv3d_input(
                inputs.shape, positive_weights, ratios, convolution.stride, 1
            )
            relevance = inputs * backprojection
        return F.cross_entropy(logits, labels) - (masks * relevance).sum(dim=(1, 2, 3, 4)).mean()


class Jal(nn.Module):
    """The light CNN, whose input gradient penalty needs a double backward pass."""

    def __init__(self, shape: Sequence[int], class_count: int) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for in_channels, out_channels in ((1, 8), (8, 16)):
            self.layers.extend(
                [nn.Conv3d(in_channels, out_channels, 3, padding=1), nn.BatchNorm3d(out_channels)]
            )
            self.layers.extend([nn.ReLU(), nn.Dropout(0.2), nn.MaxPool3d(2)])
        self.head = nn.Linear(16 * math.prod(size // 4 for size in shape), class_count)

    def forward(self, images: Tensor, weights: Tensor, labels: Tensor) -> Tensor:
        images = images.detach().requires_grad_().view_as(images)  # FLOP counting rejects a leaf.
        logits = self.head(self.layers(images).flatten(1))
        score = F.log_softmax(logits, dim=1).sum()
        gradients = torch.autograd.grad(score, images, create_graph=True)[0]
        penalty = torch.sum((weights * gradients) ** 2, dim=(1, 2, 3, 4)).mean()
        return F.cross_entropy(logits, labels) + 0.01 * penalty
