"""Loss terms, against values computed from the published equations."""

import pytest
import torch

from adx.methods.pimpnet import losses


@pytest.mark.parametrize("view_order", [[0, 1], [1, 0]])
def test_alignment_loss_matches_worked_example(view_order):
    maps = torch.tensor([[[0.9, 0.1], [0.2, 0.8]], [[0.8, 0.2], [0.5, 0.5]]])[view_order]
    assert losses.compute_alignment_loss(maps).item() == pytest.approx(0.497126, abs=1e-5)


def test_alignment_loss_is_zero_for_identical_one_hot_views():
    maps = torch.eye(3).repeat(2, 1, 1)
    assert losses.compute_alignment_loss(maps).item() == pytest.approx(0, abs=1e-6)


def test_alignment_gradient_matches_stop_gradient_formulation():
    maps = torch.rand(4, 5, 3, generator=torch.Generator().manual_seed(0)).requires_grad_()
    first, second = maps.chunk(2)
    pairs = [(first, second.detach()), (first.detach(), second)]
    expected = sum(-((a * b).sum(-1) + 1e-12).log().mean() for a, b in pairs) / 2
    actual = losses.compute_alignment_loss(maps)
    torch.testing.assert_close(
        torch.autograd.grad(actual, maps), torch.autograd.grad(expected, maps)
    )


@pytest.mark.parametrize(
    ("presence", "expected"),
    [
        ([[0.9, 0.1], [0.6, 0.2], [1, 0], [0, 1]], 0.469424),
        ([[0.9, 0.1], [0.6, 0.2]] * 2, 0.666507),
        ([[1.0, 0], [0, 1]] * 2, 0.272341),
        ([[1.0, 0]] * 4, 9.228658),
    ],
)
def test_tanh_loss_matches_worked_example(presence, expected):
    actual = losses.compute_tanh_loss(torch.tensor(presence)).item()
    assert actual == pytest.approx(expected, abs=1e-5)


def test_classification_loss_matches_worked_example():
    scores = torch.tensor([[2.5, 1.15]] * 2)
    loss = losses.compute_classification_loss(scores, torch.tensor([0]), torch.ones(1))
    assert loss.item() == pytest.approx(0.277893, abs=1e-5)


def test_age_overlap_penalty_counts_close_pairs_once():
    penalty = losses.compute_age_overlap_penalty(torch.tensor([70.0, 72, 73, 90]))
    assert penalty.item() == pytest.approx(0.5**2 + 0.25**2 + 0.75**2)
