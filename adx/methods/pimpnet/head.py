"""The scoring sheet: a class score is the sum of presences times non-negative weights."""

import torch
from torch import Tensor, nn

AGE_WIDTH_YEARS = 4.0
AGE_FILTER_ORDER = 8
GATE_PENALTY_WEIGHT = 0.01
MIN_PRESENCE = 0.1
"""At inference, a lower presence is set to 0."""


def compute_age_presence(ages: Tensor, centers: Tensor) -> Tensor:
    """Return the presence of every age prototype, which is near 1 within 3 years of its center.

    Args:
        ages: Ages of the scans in years, shape (B,).
        centers: Ages of the prototypes in years, shape (N,).

    Returns:
        Values in [0, 1], shape (B, N).
    """
    distance = (ages[:, None] - centers) / AGE_WIDTH_YEARS
    return (1 + distance ** (2 * AGE_FILTER_ORDER)).rsqrt()


def compute_logits(scores: Tensor) -> Tensor:
    """Return ln(1 + score^2) for scores of shape (B, classes); its softmax is the probability."""
    return scores.square().log1p()


class ScoringHead(nn.Module):
    """An additive scoring sheet, with `weights` of shape (classes, prototypes).

    Args:
        class_count: Number of classes.
        image_prototype_count: Number of image prototypes, which precede the age prototypes.
        ages: Initial ages of the age prototypes in years, shape (N,).
    """

    def __init__(self, class_count: int, image_prototype_count: int, ages: Tensor) -> None:
        super().__init__()
        self.image_prototype_count = image_prototype_count
        self.min_presence = MIN_PRESENCE
        noise = torch.randn(class_count, image_prototype_count + len(ages))
        self.weights = nn.Parameter(1 + 0.1 * noise)
        self.ages = nn.Parameter(ages.float())

    def compute_presence(self, image_presence: Tensor, ages: Tensor) -> Tensor:
        """Return the presence of all prototypes, shape (B, prototypes).

        At inference only the nearest age prototype counts, and values below `MIN_PRESENCE` are 0.

        Args:
            image_presence: Shape (B, image prototypes).
            ages: In years, shape (B,).
        """
        age_presence = compute_age_presence(ages, self.ages)
        if not self.training and len(self.ages):
            nearest = (ages[:, None] - self.ages).abs().argmin(dim=1, keepdim=True)
            age_presence = age_presence * torch.zeros_like(age_presence).scatter(1, nearest, 1)
        return self._threshold_presence(torch.cat([image_presence, age_presence], dim=1))

    def compute_points(self, presence: Tensor, ages: Tensor) -> Tensor:
        """Return the points of every prototype, shape (B, classes, prototypes).

        Args:
            presence: Shape (B, prototypes).
            ages: In years, shape (B,).
        """
        # The ReLU has zero gradient at 0, so a pruned weight remains 0.
        return presence[:, None] * self.weights.relu() * self.compute_age_factors(ages)

    def compute_age_factors(self, ages: Tensor) -> Tensor:
        """Return the weight multipliers for `ages` of shape (B,), as (B, classes, prototypes)."""
        return self.weights.new_ones(len(ages), *self.weights.shape)

    def compute_penalty(self) -> Tensor | float:
        """Return the head's regularization term."""
        return 0.0

    @torch.no_grad()
    def shrink_weights(self, amount: float) -> None:
        """Subtract `amount` from every weight, and clamp at 0."""
        self.weights.sub_(amount).clamp_(min=0)

    @torch.no_grad()
    def keep_top_weights(self, max_count: int) -> None:
        """Zero all but the `max_count` largest image prototype weights of every class."""
        weights = self.weights[:, : self.image_prototype_count]
        weights.scatter_(1, weights.argsort(dim=1, descending=True, stable=True)[:, max_count:], 0)

    @torch.no_grad()
    def detect_all_prototypes(self) -> None:
        """Make every prototype score in every scan, so that an untrained network has metrics.

        Its softmax is nearly uniform: every presence is about 1 / `image_prototype_count`.
        """
        self.min_presence = 0.0
        self.weights.mul_(self.image_prototype_count)

    def _threshold_presence(self, presence: Tensor) -> Tensor:
        return presence if self.training else presence.masked_fill(presence < self.min_presence, 0)


class GatedScoringHead(ScoringHead):
    """A scoring sheet in which age adds no points, but scales every weight by a factor in (0, 2).

    The age prototypes define soft age bands. `gates` holds one logit per weight and band.

    Args:
        class_count: Number of classes.
        image_prototype_count: Number of image prototypes.
        ages: Initial ages of the age prototypes in years, shape (N,).
        width: Standard deviation in years of Gaussian bands. With None the bands follow the
            presence of the age prototypes, and can change within a year.
    """

    def __init__(
        self, class_count: int, image_prototype_count: int, ages: Tensor, width: float | None = None
    ) -> None:
        super().__init__(class_count, image_prototype_count, ages[:0])
        self.ages = nn.Parameter(ages.float())
        self.width = width
        self.gates = nn.Parameter(torch.zeros(class_count, image_prototype_count, len(ages)))

    def compute_presence(self, image_presence: Tensor, ages: Tensor) -> Tensor:
        return self._threshold_presence(image_presence)

    def compute_age_factors(self, ages: Tensor) -> Tensor:
        if self.width is None:
            bands = compute_age_presence(ages, self.ages).log().softmax(dim=1)
        else:
            bands = (-0.5 * ((ages[:, None] - self.ages) / self.width).square()).softmax(dim=1)
        return (bands[:, None, None] * 2 * self.gates.sigmoid()).sum(dim=-1)

    def compute_penalty(self) -> Tensor:
        is_active = self.weights.detach() > 0
        total = (self.gates.abs().mean(dim=-1) * is_active).sum()
        return GATE_PENALTY_WEIGHT * total / is_active.sum().clamp(1)
