"""The leave-one-out scorer, against a direct vote."""

import numpy as np
import pytest

from nearkin.validation.leave_one_out import LeaveOneOutScorer, score_distance_matrix
from nearkin.validation.targets import WeightedTargets

ROW_COUNT = 30
NEIGHBOR_COUNTS = (1, 4, 9)


def make_tied_distances(rng):
    points = rng.integers(4, size=(ROW_COUNT, 2))
    return np.abs(points[:, None] - points).sum(axis=2) + np.diag(np.full(ROW_COUNT, np.inf))


def predict_directly(distances, outputs, weights, k):
    kth_distances = np.sort(distances)[:, k - 1, None]
    is_nearer, is_tied = distances < kth_distances, distances == kth_distances
    tied_fractions = (k - is_nearer.sum(axis=1, keepdims=True)) / is_tied.sum(axis=1, keepdims=True)
    votes = (is_nearer + is_tied * tied_fractions) * weights
    return votes @ outputs / votes.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("class_count", [0, 3, 100])
def test_compute_losses_tied_neighbors_share_their_vote(class_count):
    rng = np.random.default_rng(0)
    distances, weights = make_tied_distances(rng), rng.uniform(0.5, 2, ROW_COUNT)
    values = rng.integers(class_count, size=ROW_COUNT) if class_count else rng.normal(size=(ROW_COUNT, 2))
    targets = WeightedTargets(values, weights, class_count)
    outputs = np.eye(class_count)[values] if class_count else values / targets.compute_std() / np.sqrt(2)
    rows = np.argsort(distances)[:, :-1]
    sorted_distances = np.take_along_axis(distances, rows, 1)
    scorer = LeaveOneOutScorer(
        sorted_distances, targets, targets.take_rows(rows), NEIGHBOR_COUNTS, loss="brier"
    )
    errors = [predict_directly(distances, outputs, weights, k) - outputs for k in NEIGHBOR_COUNTS]
    expected = np.average(np.square(errors).sum(axis=2), axis=1, weights=weights)
    np.testing.assert_allclose(scorer.compute_losses()[:, 0], expected, rtol=1e-5)


@pytest.mark.parametrize("k", NEIGHBOR_COUNTS)
def test_score_distance_matrix_tied_neighbors_share_their_vote(k):
    rng = np.random.default_rng(1)
    distances, outputs = make_tied_distances(rng), rng.normal(size=(ROW_COUNT, 1))
    expected = 1 - np.mean((predict_directly(distances, outputs, 1, k) - outputs) ** 2) / outputs.var()
    assert score_distance_matrix(distances.astype(np.float32), outputs, k) == pytest.approx(expected)
