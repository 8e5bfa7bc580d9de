"""Choose k, the kernel, its bandwidth and the shrinkage. One neighbor search scores every combination."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearkin.learn.tuning.out_of_fold import OutOfFoldNeighbors
from nearkin.learn.voting.rule import SMOOTH_KERNEL_EXPONENTS, Kernel, VotingRule
from nearkin.validation.leave_one_out import LeaveOneOutScorer

K_GRID = (1, 2, 3, 4, 5, 7, 10, 14, 20, 30, 45, 64, 100, 150, 200)
BANDWIDTH_GRID = 2.0 ** np.arange(-5, 3)  # relative to the median range of a query's neighbor distances
SHRINKAGE_GRID = np.array([0.003, 0.03, 0.1, 0.3, 1, 3, 10, 30, 200], np.float32)
MAX_BANDWIDTH_HALVINGS = 5
MIN_HALVING_GAIN = 2  # the loss that a halving must save, summed over the queries
# A narrow kernel does what a smaller k would, and more smoothly. Probabilities need the finer resolution.
MIN_REGRESSION_K, MIN_CLASSIFICATION_K = 10, 30
RELATIVE_DISTANCE_OFFSET = 0.3  # of the mean distance to the tenth neighbor
LOSS_TOLERANCE = 1.001  # Within this factor of the minimum, the smallest k wins: it is faster, and clearer.


class TuningResult(NamedTuple):
    """The best voting rule and its out-of-fold loss."""

    voting_rule: VotingRule
    loss: float  # the log loss, or the mean squared error in standard deviations


def tune_voting_rule(
    neighbors: OutOfFoldNeighbors, adjustment: float, k: int | None, kernel: Kernel | None
) -> TuningResult:
    """Return the voting rule with the lowest loss. A given `k` or `kernel` is kept, with no prior."""
    distances, is_classification = neighbors.distances, bool(neighbors.query_targets.class_count)
    uses_prior = k is None and kernel is None
    min_k = (MIN_CLASSIFICATION_K if is_classification else MIN_REGRESSION_K) if uses_prior else 1
    k_values = np.unique(np.minimum([k] if k else [n for n in K_GRID if n >= min_k], distances.shape[1]))
    # Without shrinkage one error makes the log loss infinite, so classes are always scored with some.
    shrinkages = SHRINKAGE_GRID if uses_prior or is_classification else np.zeros(1, np.float32)
    neighbor_targets = neighbors.neighbor_targets._replace(
        values=neighbors.compute_adjusted_values(adjustment)
    )
    scorer = LeaveOneOutScorer(
        distances, neighbors.query_targets, neighbor_targets, k_values, priors=neighbors.query_priors
    )

    def compute_losses(rule: VotingRule) -> np.ndarray:
        return scorer.compute_losses(rule.evaluate_kernel(distances), shrinkages)

    candidates = _propose_bandwidths(distances, kernel or "exponential")
    if kernel is None and is_classification:
        candidates += _propose_power_kernels(distances)
    results = [(rule, compute_losses(rule)) for rule in candidates]
    if len(results) > 1:
        results += _refine_bandwidth(results, compute_losses, MIN_HALVING_GAIN / len(distances))

    losses = np.stack([rule_losses for _, rule_losses in results], axis=1)  # by k, rule and shrinkage
    min_losses = losses.min(axis=(1, 2))
    k_index = int(np.argmax(min_losses <= min_losses.min() * LOSS_TOLERANCE))
    rule_index, shrinkage_index = np.unravel_index(losses[k_index].argmin(), losses.shape[1:])
    best_rule = replace(
        results[rule_index][0],
        k=k or int(k_values[k_index]),
        shrinkage=float(shrinkages[shrinkage_index]) if uses_prior else 0.0,
    )
    return TuningResult(best_rule, float(min_losses[k_index]))


def _propose_bandwidths(distances: np.ndarray, kernel: Kernel) -> list[VotingRule]:
    """Return a rule for each bandwidth of `kernel` to try. Their k is a placeholder."""
    if not isinstance(kernel, str) or kernel not in SMOOTH_KERNEL_EXPONENTS:
        return [VotingRule(0, kernel)]
    finite = distances[np.isfinite(distances[:, -1])]

    def compute_median_range(outer_distances: np.ndarray) -> float:
        ranges = outer_distances - finite[:, 0]
        if kernel == "gaussian":
            ranges = np.sqrt(ranges) * np.sqrt(np.abs(outer_distances + finite[:, 0]))
        return float(np.median(ranges[ranges > 0])) if (ranges > 0).any() else 1.0

    factors = BANDWIDTH_GRID ** (1 / SMOOTH_KERNEL_EXPONENTS[kernel])
    bandwidths = (compute_median_range(finite[:, -1]) * factors).tolist()
    local_bandwidth = compute_median_range(finite[:, :10][:, -1]) / 4
    if local_bandwidth < bandwidths[0] / 2:  # The farthest neighbors are outliers.
        bandwidths.append(local_bandwidth)
    return [VotingRule(0, kernel, bandwidth) for bandwidth in bandwidths]


def _propose_power_kernels(distances: np.ndarray) -> list[VotingRule]:
    """Return heavy-tailed kernels, which widen where the rows are sparse."""
    distance_offset = RELATIVE_DISTANCE_OFFSET * float(distances[:, :10][:, -1].mean())
    if not (distance_offset > 0 and distances[:, 0].min() >= 0 and np.isfinite(distances[:, -1]).all()):
        return []
    log_range = float(
        np.median(np.log((distances[:, -1] + distance_offset) / (distances[:, 0] + distance_offset)))
    )
    factors = BANDWIDTH_GRID[1:5].tolist() if log_range > 0 else []
    return [VotingRule(0, "power", log_range * factor, distance_offset=distance_offset) for factor in factors]


def _refine_bandwidth(
    results: list[tuple[VotingRule, np.ndarray]],
    compute_losses: Callable[[VotingRule], np.ndarray],
    min_gain: float,
) -> list[tuple[VotingRule, np.ndarray]]:
    """Score more bandwidths near the best of `results`.

    In a small table the farthest neighbor is across the table, so even the narrowest bandwidth of the grid
    may be too wide. It is then halved while that lowers the loss by `min_gain`.
    """
    best_rule, best_losses = min(results, key=lambda result: result[1].min())
    is_narrowest = all(
        rule.bandwidth >= best_rule.bandwidth for rule, _ in results if rule.kernel == best_rule.kernel
    )
    refined = []
    for _ in range(MAX_BANDWIDTH_HALVINGS if is_narrowest else 0):
        rule = replace(best_rule, bandwidth=best_rule.bandwidth / 2)
        if (losses := compute_losses(rule)).min() > best_losses.min() - min_gain:
            break
        best_rule, best_losses = rule, losses
        refined.append((rule, losses))
    adjacent = [replace(best_rule, bandwidth=best_rule.bandwidth * factor) for factor in (2**-0.5, 2**0.5)]
    return refined + [(rule, compute_losses(rule)) for rule in adjacent]
