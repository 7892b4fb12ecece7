"""The scoring sheet, against values computed from the published equations."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from adx.methods.pimpnet.head import (
    GatedScoringHead,
    ScoringHead,
    compute_age_presence,
    compute_logits,
)
from adx.methods.pimpnet.metrics import compute_size_metrics
from adx.methods.pimpnet.network import InferenceResult

INITIAL_AGES = [40, 52.5, 65, 77.5, 90]
WEIGHTS = [[2, 0, 1, 0, 0.5], [0, 3, 0.5, 1, 0]]
AGE = torch.tensor([70.0])
VALID_AGES = st.floats(0, 120, width=32)


def make_head(weights, ages):
    weights = torch.tensor(weights, dtype=torch.float32)
    head = ScoringHead(len(weights), weights.shape[1] - len(ages), torch.tensor(ages))
    head.weights.data = weights
    return head


def compute_age_offset(presence):
    """Return the distance in years at which an age prototype has the given presence."""
    return 4 * (presence**-2 - 1) ** (1 / 16)


def run_head(head, image_presence):
    presence = head.compute_presence(torch.tensor([image_presence]), AGE)
    points, cells = head.compute_points(presence, AGE), np.zeros((1, len(image_presence)), int)
    return InferenceResult(presence.numpy(force=True), cells, points.numpy(force=True))


def run_worked_example(training):
    """Score the image presences 0.9, 0.05 and 0.6, and the age presences 0.7 and 0.2."""
    head = make_head(WEIGHTS, [70 - compute_age_offset(0.7), 70 + compute_age_offset(0.2)])
    return run_head(head.train(training), [0.9, 0.05, 0.6])


def test_age_presence_matches_butterworth_response():
    presence = compute_age_presence(70 + torch.tensor([0.0, 2, 4, 5, 8]), AGE).flatten()
    assert presence.tolist() == approx([1, 0.999992, 0.707107, 0.165460, 0.003906], abs=1e-5)


def test_age_presence_gradient_points_toward_scan_age():
    center = AGE.clone().requires_grad_()
    compute_age_presence(torch.tensor([74.0]), center).backward()
    assert center.grad.item() == approx(0.707107, abs=1e-5)


@given(VALID_AGES, VALID_AGES)
def test_age_presence_is_symmetric_in_unit_interval(age, center):
    ages, centers = torch.tensor([age]), torch.tensor([center])
    with torch.autocast("cpu", torch.bfloat16):
        presence = compute_age_presence(ages, centers)
    assert 0 <= presence.item() == compute_age_presence(centers, ages).item() <= 1


@given(VALID_AGES, VALID_AGES)
def test_age_presence_gradient_is_finite(age, center):
    centers = torch.tensor([center], requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        presence = compute_age_presence(torch.tensor([age]), centers)
    presence.backward()
    assert centers.grad.isfinite().all()


@pytest.mark.parametrize(
    ("centers", "age", "expected"),
    [
        (INITIAL_AGES, 75, [0, 0, 0, 0.999729, 0]),
        (INITIAL_AGES, 71, [0, 0, 0, 0, 0]),
        ([70, 70, 70], 70, [1, 0, 0]),
        ([69, 70.5], 70, [0, 1]),  # Both presences round to exactly 1.
    ],
)
def test_inference_uses_only_nearest_age_prototype(centers, age, expected):
    head = ScoringHead(2, 0, torch.tensor(centers)).eval()
    presence = head.compute_presence(torch.zeros(1, 0), torch.tensor([float(age)]))
    assert presence[0].tolist() == approx(expected, abs=1e-5)


def test_presence_threshold_is_inclusive():
    head = ScoringHead(2, 2, torch.zeros(0)).eval()
    presence = head.compute_presence(torch.tensor([[0.1, 0.0999]]), torch.tensor([torch.nan]))
    assert presence[0].tolist() == approx([0.1, 0])


def test_training_scores_match_worked_example():
    scores = torch.from_numpy(run_worked_example(training=True).scores)
    assert scores[0].tolist() == approx([2.5, 1.15], abs=1e-5)
    assert compute_logits(scores).softmax(1)[0, 0].item() == approx(0.757378, abs=1e-5)


def test_inference_scores_match_worked_example():
    inference = run_worked_example(training=False)
    assert inference.scores[0] == approx([2.4, 1.0], abs=1e-5)
    assert inference.probabilities[0, 0] == approx(0.771689, abs=1e-5)
    assert not inference.abstained[0]


def test_size_metrics_match_worked_example():
    metrics = compute_size_metrics(np.array(WEIGHTS), run_worked_example(training=False), [1])
    assert metrics == {"global_size": 5, "local_size": 3, "sparsity": approx(0.4)}


@pytest.mark.parametrize(
    "weights",
    [[[0, 0], [0, 0]], [[0, 0], [0, 3]], [[1, 0], [1, 0]]],
    ids=["zero_weights", "age_only", "tie"],
)
def test_model_abstains_without_decisive_image_evidence(weights):
    inference = run_head(make_head(weights, [70.0]).eval(), [1.0])
    assert inference.abstained[0]
    assert inference.probabilities.sum() == approx(1)


def test_shrink_weights_clamps_at_zero():
    head = make_head([[0.5, 0.0005, -0.2]], [])
    head.shrink_weights(0.001)
    assert head.weights[0].tolist() == approx([0.499, 0, 0])


def test_zero_weight_has_zero_gradient():
    head = make_head([[0.5, 0]], [])
    head.compute_points(torch.ones(1, 2), torch.zeros(1)).sum().backward()
    assert head.weights.grad[0].tolist() == [1, 0]


def test_age_gate_scales_points():
    # The presences sum to 1, so they are also the band weights.
    ages = torch.tensor([70 - compute_age_offset(0.75), 70 + compute_age_offset(0.25)])
    head, presence = GatedScoringHead(1, 1, ages), torch.full((3, 1), 0.8)
    head.weights.data.fill_(2)
    points = head.compute_points(presence, torch.tensor([0.0, 70, 120]))
    assert points.flatten().tolist() == approx([1.6] * 3)
    head.gates.data[0, 0] = torch.tensor([3, 1 / 3]).log()
    assert head.compute_points(presence[:1], AGE).item() == approx(2.0, abs=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_age_gate_with_width_is_smooth(seed):
    generator = torch.Generator().manual_seed(seed)
    head = GatedScoringHead(2, 8, 60 + 30 * torch.rand(5, generator=generator), width=10)
    head.gates.data = 20 * torch.randn(head.gates.shape, generator=generator)
    # A band's logit has a slope of at most (30 years) / width^2 against another's.
    max_slope = 2 * 30 / 10**2 / 4
    factors = head.compute_age_factors(torch.arange(50.0, 100))
    assert 0 < factors.diff(dim=0).abs().max() <= max_slope


def test_keep_top_weights_prunes_only_image_prototypes():
    head = make_head([[3, 1, 2, 0.1], [1, 5, 4, 0.2]], [70.0])
    head.keep_top_weights(2)
    assert head.weights.tolist() == [approx([3, 0, 2, 0.1]), approx([0, 5, 4, 0.2])]
